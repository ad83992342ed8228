#!/usr/bin/env bash
# Runs a program outside the checkout against the packaged crate, and against HEAD by its git URL.
#
# To check the minimum Rust version, give the features and a command that runs the old cargo:
#   FEATURES=serde,tracing scripts/check_package.sh cargo +1.75
set -euo pipefail
cd "$(dirname "$0")/.."
readonly root="$PWD"
scratch="$(mktemp -d)"
readonly scratch
trap 'rm -rf "$scratch"' EXIT

cargo package --quiet --allow-dirty --no-verify --target-dir "$scratch"
mkdir -p "$scratch/unpacked" "$scratch/user/src"
tar -xzf "$scratch"/package/eager-pool-*.crate -C "$scratch/unpacked" --strip-components 1

cd "$scratch/user"
cat > src/main.rs <<'RUST'
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = eager_pool::ThreadPool::builder().build()?;
    let squares: Result<u64, _> = pool.map(1..=3u64, |n| n * n).sum();
    println!("{}", squares? * pool.submit(|| 3)?.join()?);
    Ok(())
}
RUST

features="${FEATURES:+\"${FEATURES//,/\", \"}\"}"
for source in "path = '$scratch/unpacked'" "git = 'file://$root'"; do
    cat > Cargo.toml <<TOML
[package]
name = "user"
edition = "2021"
$(grep '^rust-version' "$root/Cargo.toml")

[dependencies]
eager-pool = { $source, features = [$features] }
TOML
    # Picks dependencies that the minimum Rust version can build, which an old cargo wouldn't.
    CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback cargo generate-lockfile --quiet
    answer="$("${@:-cargo}" run --quiet)"
    [ "$answer" = 42 ] || { echo "from $source, the program printed $answer" >&2; exit 1; }
    echo "ok: $source"
done
