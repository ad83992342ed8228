//! Order statistics.

use std::fmt;

/// Measurements in rising order; never empty.
pub struct Spread(Vec<f64>);

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    pub fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }

    /// The value of this rank, where 1 is the least.
    pub fn rank(&self, rank: usize) -> f64 {
        self.0[rank - 1]
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.rank((self.0.len() * percent).div_ceil(100))
    }
}

/// `median (least–greatest)`, or the one value when they all print alike.
impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (least, greatest) = (figure(self.rank(1)), figure(self.percentile(100)));
        f.write_str(&figure(self.median()))?;
        if least != greatest {
            write!(f, " ({least}–{greatest})")?;
        }
        Ok(())
    }
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    match value {
        f64::INFINITY => "∞".to_owned(),
        _ if value >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        _ if value >= 10.0 => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        let spread = Spread::of(vec![9.0, 1.0, 2.0, 3.0]).unwrap();
        assert_eq!(spread.to_string(), "2.50 (1–9)");
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let spread = Spread::of((1..=32).map(f64::from).collect()).unwrap();
        assert_eq!((spread.percentile(50), spread.percentile(99)), (16.0, 32.0));
    }
}
