#!/usr/bin/env bash
# Checks the library for other platforms, and under ThreadSanitizer, from x86-64 Debian or Ubuntu.
#
# Usage: scripts/check_targets.sh [PART...] [-- CARGO_TEST_ARGUMENT...]
#
#   clippy    lints for macOS and MSVC
#   tsan      tests for x86-64 Linux, under ThreadSanitizer
#   windows   tests for x86-64 Windows, under Wine
#   aarch64   tests for 64-bit Arm Linux, under qemu
#   i686      tests for 32-bit x86 Linux
#
# With no part, all of them run. To run some tests only:
#   scripts/check_targets.sh tsan i686 -- --test pool shutdown
#
# It needs micromamba, and installs the rest: Debian packages with apt-get, and a Rust toolchain
# in ${XDG_CACHE_HOME:-~/.cache}/eager-pool, which all checkouts share.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly all_parts=(clippy tsan windows aarch64 i686)
readonly version=1.93.1
readonly cache="${XDG_CACHE_HOME:-$HOME/.cache}/eager-pool"
readonly toolchain="$cache/rust-$version"
readonly lint_targets=(aarch64-apple-darwin x86_64-pc-windows-msvc)
# Turns a test program that hangs into one that fails.
readonly time_limit="timeout --foreground --verbose 20m"

# Installing

apt_install() {
    local package missing=() sudo=()
    for package; do
        [[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_toolchain() {
    [[ -e "$toolchain/.complete" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is not on the PATH: see https://mamba.readthedocs.io" >&2
        exit 1
    fi
    local target packages=("rust=$version" "rust-src=$version")
    for target in {x86_64,aarch64}-unknown-linux-gnu "${lint_targets[@]}"; do
        packages+=("rust-std-$target=$version")
    done
    rm -rf "$toolchain"
    # Without --no-deps it would bring a C compiler and a sysroot of its own.
    micromamba create -y -q -p "$toolchain" --override-channels -c conda-forge --no-deps "${packages[@]}"
    touch "$toolchain/.complete"
}

install_windows() {
    apt_install wine wine64 gcc-mingw-w64-x86-64-win32
    [[ -e "$WINEPREFIX/.complete" ]] || make_wine_prefix

    # The linker wants these two objects, which -Zbuild-std doesn't make.
    local name lib="$toolchain/lib/rustlib/x86_64-pc-windows-gnu/lib"
    mkdir -p "$lib"
    for name in rsbegin rsend; do
        [[ -e "$lib/$name.o" ]] || rustc --target x86_64-pc-windows-gnu --emit "obj=$lib/$name.o" \
            --cap-lints allow "$toolchain/lib/rustlib/src/rust/library/rtstartup/$name.rs"
    done
}

make_wine_prefix() {
    wine wineboot --init
    # The standard library gets its random numbers from this DLL, which Wine 8 lacks.
    local dll="$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
    [[ -e "$dll" ]] || x86_64-w64-mingw32-gcc -shared -o "$dll" -x c - -ladvapi32 <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return RtlGenRandom(data, (ULONG)size);
}
C
    touch "$WINEPREFIX/.complete"
}

install_part() {
    case "$1" in
    windows) install_windows ;;
    aarch64) apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
    i686) apt_install gcc-i686-linux-gnu libc6-dev-i386-cross ;;
    esac
}

# Checking

# Usage: run_tests TARGET LINKER RUNNER RUSTFLAGS [CARGO_OPTION...]
run_tests() {
    local setting="CARGO_TARGET_${1^^}" log="$CARGO_TARGET_DIR/tests.log"
    setting="${setting//-/_}"
    env "${setting}_LINKER=$2" "${setting}_RUNNER=$time_limit $3" RUSTFLAGS="$4" RUSTDOCFLAGS="$4" \
        cargo test --locked --all-features --no-fail-fast --quiet --target "$1" "${@:5}" \
        "${test_arguments[@]}" "${skipped[@]}" 2>&1 | tee "$log" || return
    grep -q '^test result: ok\. [1-9]' "$log" || { echo "no test ran" >&2; return 1; }
}

check_part() {
    # The budget's simulations are arithmetic on one thread, and take many minutes under these two.
    local skipped=()
    [[ "$1" != tsan && "$1" != aarch64 ]] || skipped=(--skip budget::tests)
    # qemu aborts when a process that had threads forks, and the child starts one.
    [[ "$1" != aarch64 ]] || skipped+=(--skip a_task_may_fork --skip forked_during_a_flood --skip made_afresh)
    case "$1" in
    clippy)
        cargo clippy --locked --all-features --all-targets --keep-going --quiet \
            "${lint_targets[@]/#/--target=}" -- -D warnings
        ;;
    tsan)
        # The exit drains the shared pool and doesn't join its threads, and forked children start threads.
        TSAN_OPTIONS="report_thread_leaks=0 die_after_fork=0 atexit_sleep_ms=0" \
            run_tests x86_64-unknown-linux-gnu cc "" -Zsanitizer=thread -Zbuild-std
        ;;
    windows) run_tests x86_64-pc-windows-gnu x86_64-w64-mingw32-gcc wine "" -Zbuild-std ;;
    aarch64)
        EAGER_POOL_TEST_EMULATED=1 \
            run_tests aarch64-unknown-linux-gnu aarch64-linux-gnu-gcc "qemu-aarch64 -L /usr/aarch64-linux-gnu" ""
        ;;
    i686)
        # With the loader's path linked in, a test can run its own program again as a child.
        local lib=/usr/i686-linux-gnu/lib
        run_tests i686-unknown-linux-gnu i686-linux-gnu-gcc "" \
            "-Clink-arg=-Wl,--dynamic-linker=$lib/ld-linux.so.2,-rpath=$lib" -Zbuild-std
        ;;
    esac
}

parts=()
while (($#)) && [[ "$1" != -- ]]; do
    if [[ ! "$1" =~ ^[a-z0-9]+$ || " ${all_parts[*]} " != *" $1 "* ]]; then
        echo "usage: $0 [PART...] [-- CARGO_TEST_ARGUMENT...], where the parts are: ${all_parts[*]}" >&2
        exit 2
    fi
    parts+=("$1")
    shift
done
((${#parts[@]})) || parts=("${all_parts[@]}")
test_arguments=("${@:2}")
[[ " ${test_arguments[*]} " == *" -- "* ]] || test_arguments+=(--)

# RUSTC_BOOTSTRAP lets a stable compiler take -Zbuild-std and -Zsanitizer.
export PATH="$toolchain/bin:$PATH" RUSTC_BOOTSTRAP=1
readonly builds="${CARGO_TARGET_DIR:-target}/targets"
# The overrides stop Wine from fetching Mono and Gecko, and from adding to the desktop's menus.
export WINEPREFIX="$cache/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe="
mkdir -p "$cache"

# Another checkout may be installing too. Wine's server inherits the lock, so it is released by name.
exec {lock}>"$cache/install.lock"
flock "$lock"
install_toolchain
for part in "${parts[@]}"; do
    install_part "$part"
done
flock --unlock "$lock"

status=0
summary=()
for part in "${parts[@]}"; do
    printf '\n== %s\n' "$part"
    # In a shared folder, each part would make the next build the standard library again.
    export CARGO_TARGET_DIR="$builds/$part"
    mkdir -p "$CARGO_TARGET_DIR"
    SECONDS=0
    if check_part "$part"; then verdict=ok; else verdict=FAILED status=1; fi
    summary+=("$part: $verdict, in $SECONDS s")
done
printf '%s\n' "" "${summary[@]}"
exit "$status"
