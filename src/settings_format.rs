//! Reading [`Settings`] from any serde format. `docs/settings.md` describes what is accepted.
//!
//! Users keep these files, so whatever is accepted here must stay accepted, with the same meaning.
//! It is written by hand so that every error names its key and the way out, in formats that add no
//! position of their own too.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, Unexpected, Visitor};

use crate::hooks::attempt;
use crate::{RejectionPolicy, Settings};

/// Reads a map of settings, such as a TOML table or a JSON object. It needs the `serde` feature.
///
/// The keys are the names of the methods, and each may be left out. An unknown key or a value of the
/// wrong kind is an error. The settings are checked against each other when a pool is given them.
///
/// ```
/// use eager_pool::{Settings, ThreadPool};
///
/// let settings: Settings = toml::from_str(
///     r#"
///     max_threads = 64
///     keep_alive = "1m 30s"             # or "forever"
///     queue_capacity = 1000             # or "unbounded"
///     rejection_policy = "caller_runs"  # or "block_for 5s", and so on
///     "#,
/// )?;
/// let pool = ThreadPool::builder().settings(settings).build()?;
/// assert_eq!(pool.stats().max_threads, 64);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Not as a struct: `#[serde(flatten)]` would then hide a misspelt key from us.
        deserializer.deserialize_map(Table)
    }
}

/// One setting: its name, what it takes, and how to store that. `None` means a wrong value.
struct Key {
    name: &'static str,
    takes: &'static str,
    set: fn(Settings, Value<'_>) -> Option<Settings>,
}

const POLICY: &str = "rejection_policy";

static KEYS: &[Key] = &[
    Key {
        name: "core_threads",
        takes: "a whole number of threads, such as 8",
        set: |settings, value| Some(settings.core_threads(value.count()?)),
    },
    Key {
        name: "max_threads",
        takes: "a whole number of threads, such as 64",
        set: |settings, value| Some(settings.max_threads(value.count()?)),
    },
    Key {
        name: "keep_alive",
        takes: r#"a duration with its unit, such as "60s" or "1m 30s", or "forever""#,
        set: |settings, value| {
            let forever = value.is("forever").then_some(Duration::MAX);
            Some(settings.keep_alive(forever.or_else(|| duration(value.text()?))?))
        },
    },
    Key {
        name: "core_threads_time_out",
        takes: "true or false",
        set: |settings, value| Some(settings.core_threads_time_out(value.switch()?)),
    },
    Key {
        name: "queue_capacity",
        takes: r#"a whole number of tasks, such as 1000, or "unbounded""#,
        set: |settings, value| match value.count() {
            Some(capacity) => Some(settings.queue_capacity(capacity)),
            None => value.is("unbounded").then(|| settings.unbounded_queue()),
        },
    },
    Key {
        name: POLICY,
        takes: "\"abort\", \"caller_runs\", \"discard\", \"discard_oldest\", \"block\", \
                or \"block_for\" and a duration with its unit, as in \"block_for 5s\"",
        set: |settings, value| Some(settings.rejection_policy(policy(value.text()?)?)),
    },
    Key {
        name: "cpu_budget",
        takes: r#"a share of the CPUs, such as 0.4 or "40%", or "off""#,
        set: |settings, value| match value.share() {
            Some(share) => Some(settings.cpu_budget(share)),
            None => value.is("off").then(|| settings.no_cpu_budget()),
        },
    },
];

/// Whether `typed` is `name`, whatever its case and whatever separates its words.
fn spells(typed: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> + '_ {
        let is_letter = |c: &char| !(matches!(c, '_' | '-') || c.is_whitespace());
        text.chars().filter(is_letter).map(|c| c.to_ascii_lowercase())
    }
    letters(typed).eq(letters(name))
}

fn duration(text: &str) -> Option<Duration> {
    // In lower case, since humantime would take "5M" for five months.
    let text = text.to_ascii_lowercase();
    // It panics, where it should refuse, on a sum of exactly 2^64 seconds.
    attempt(|| humantime::parse_duration(&text))?.ok()
}

fn policy(text: &str) -> Option<RejectionPolicy> {
    use RejectionPolicy::{Abort, Block, BlockFor, CallerRuns, Discard, DiscardOldest};

    if let Some((name, timeout)) =
        text.find(|c: char| c.is_ascii_digit()).map(|at| text.split_at(at))
    {
        // A hyphen before the number is a minus sign.
        let is_block_for = spells(name, "block_for") && !name.ends_with('-');
        return duration(timeout).filter(|_| is_block_for).map(BlockFor);
    }
    let policies = [
        ("abort", Abort),
        ("caller_runs", CallerRuns),
        ("discard", Discard),
        ("discard_oldest", DiscardOldest),
        ("block", Block),
    ];
    policies.into_iter().find(|(name, _)| spells(text, name)).map(|(_, policy)| policy)
}

/// A value as the format gave it. Some formats, such as environment variables, have only text.
#[derive(Clone, Copy)]
struct Value<'a>(Unexpected<'a>);

impl<'a> Value<'a> {
    fn text(self) -> Option<&'a str> {
        match self.0 {
            Unexpected::Str(text) => Some(text.trim()),
            _ => None,
        }
    }

    fn is(self, word: &str) -> bool {
        self.text().is_some_and(|text| spells(text, word))
    }

    fn count(self) -> Option<usize> {
        match self.0 {
            Unexpected::Unsigned(count) => count.try_into().ok(),
            Unexpected::Signed(count) => count.try_into().ok(),
            _ => self.text()?.parse().ok(),
        }
    }

    fn share(self) -> Option<f64> {
        match self.0 {
            Unexpected::Float(share) => Some(share),
            Unexpected::Unsigned(share) => Some(share as f64),
            Unexpected::Signed(share) => Some(share as f64),
            _ => match self.text()?.strip_suffix('%') {
                Some(percent) => Some(percent.trim_end().parse::<f64>().ok()? / 100.0),
                None => self.text()?.parse().ok(),
            },
        }
    }

    fn switch(self) -> Option<bool> {
        match self.0 {
            Unexpected::Bool(on) => Some(on),
            _ => self.text()?.to_ascii_lowercase().parse().ok(),
        }
    }
}

struct Table;

impl<'de> Visitor<'de> for Table {
    type Value = Settings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of pool settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Settings, A::Error> {
        let mut settings = Settings::new();
        let mut seen = Vec::new();
        while let Some(key) = map.next_key_seed(Name)? {
            if seen.contains(&key.name) {
                return Err(de::Error::custom(format_args!("{} is set twice: keep one", key.name)));
            }
            seen.push(key.name);
            settings = map.next_value_seed(Entry { key, settings })?;
        }
        Ok(settings)
    }
}

/// Reads a key.
struct Name;

impl<'de> DeserializeSeed<'de> for Name {
    type Value = &'static Key;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Name {
    type Value = &'static Key;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a pool setting")
    }

    fn visit_str<E: de::Error>(self, typed: &str) -> Result<Self::Value, E> {
        KEYS.iter().find(|key| spells(typed, key.name)).ok_or_else(|| {
            let names = KEYS.iter().map(|key| key.name).collect::<Vec<_>>().join(", ");
            E::custom(format_args!("unknown setting {typed:?}: the settings are {names}"))
        })
    }
}

/// Reads the value of `key` into `settings`.
struct Entry {
    key: &'static Key,
    settings: Settings,
}

impl Entry {
    fn set<E: de::Error>(self, value: Unexpected<'_>) -> Result<Settings, E> {
        (self.key.set)(self.settings, Value(value)).ok_or_else(|| wrong(self.key, value))
    }
}

fn wrong<E: de::Error>(key: &Key, value: Unexpected<'_>) -> E {
    E::custom(format_args!("{} must be {}, but it is {value}", key.name, key.takes))
}

impl<'de> DeserializeSeed<'de> for Entry {
    type Value = Settings;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Settings, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Settings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to be {}", self.key.name, self.key.takes)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Settings, E> {
        self.set(Unexpected::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Settings, E> {
        self.set(Unexpected::Signed(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Settings, E> {
        self.set(Unexpected::Unsigned(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Settings, E> {
        self.set(Unexpected::Float(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Settings, E> {
        self.set(Unexpected::Str(value))
    }

    /// `{ block_for = "5s" }`, which is how serde's users expect to write a variant with a value.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Settings, A::Error> {
        if self.key.name == POLICY
            && map.next_key::<String>()?.is_some_and(|name| spells(&name, "block_for"))
        {
            let settings = map.next_value_seed(Entry { key: &BLOCK_FOR, ..self })?;
            if map.next_key::<de::IgnoredAny>()?.is_none() {
                return Ok(settings);
            }
        }
        Err(wrong(self.key, Unexpected::Map))
    }
}

static BLOCK_FOR: Key = Key {
    name: "rejection_policy.block_for",
    takes: r#"a duration with its unit, such as "5s""#,
    set: |settings, value| {
        Some(settings.rejection_policy(RejectionPolicy::BlockFor(duration(value.text()?)?)))
    },
};
