//! The Markdown report.

use clap::ValueEnum;

use crate::{
    pools::PoolId,
    rows::{Goal, Metric, Row},
    samples::Samples,
    spread::figure,
};

const ABSENT: &str = "–";

pub fn markdown(rows: &[Row], samples: &Samples) -> String {
    let lines: Vec<_> = rows
        .iter()
        .flat_map(|row| row.metrics.iter().map(move |metric| Line { samples, row, metric }))
        .filter(|line| samples.has(line.row.name, line.metric))
        .collect();

    let mut text = String::from(
        "Figures are median (least–greatest). A ratio above 1 beats the best peer.\n\n",
    );
    text += &header_line(
        &[
            "Row",
            "Work",
            "Unit",
            "eager",
            "standard",
            "Best peer",
            "Ratio: eager, standard",
            "Must reach",
            "Aim",
        ]
        .map(String::from),
    );
    for line in &lines {
        text += &cell_line(&line.summary());
    }

    text.push('\n');
    let pools: Vec<_> = PoolId::value_variants()
        .iter()
        .filter(|&&pool| samples.0.iter().any(|sample| sample.pool == pool))
        .collect();
    let mut header = vec!["Row".to_owned(), "Unit".to_owned()];
    header.extend(pools.iter().map(|pool| pool.to_string()));
    text += &header_line(&header);
    for line in &lines {
        let mut cells = vec![format!("`{}`", line.row.name), line.metric.name.to_owned()];
        cells.extend(pools.iter().map(|&&pool| line.figures(pool)));
        text += &cell_line(&cells);
    }
    text
}

fn header_line(cells: &[String]) -> String {
    format!("{}|{}\n", cell_line(cells), "---|".repeat(cells.len()))
}

fn cell_line(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

/// One metric of one row.
struct Line<'a> {
    samples: &'a Samples,
    row: &'a Row,
    metric: &'a Metric,
}

impl Line<'_> {
    fn summary(&self) -> [String; 9] {
        let Self { samples, row, metric } = *self;
        let best = samples.best_peer(row.name, metric);
        let ratios = PoolId::OURS.map(|pool| {
            let ratio = samples.ratio(row.name, metric, pool);
            ratio.map_or(ABSENT.to_owned(), |ratio| format!("{}×", figure(ratio)))
        });
        [
            format!("`{}`", row.name),
            row.about.to_owned(),
            metric.name.to_owned(),
            self.figures(PoolId::Eager),
            self.figures(PoolId::Standard),
            best.map_or(ABSENT.to_owned(), |(pool, spread)| format!("{pool} {spread}")),
            ratios.join(", "),
            self.verdicts(&metric.must),
            self.verdicts(metric.aim.as_slice()),
        ]
    }

    fn figures(&self, pool: PoolId) -> String {
        let spread = self.samples.spread(self.row.name, self.metric, pool);
        spread.map_or(ABSENT.to_owned(), |spread| spread.to_string())
    }

    fn verdicts(&self, goals: &[Goal]) -> String {
        let verdicts: Vec<_> = goals.iter().map(|&goal| self.verdict(goal)).collect();
        verdicts.join("; ")
    }

    fn verdict(&self, goal: Goal) -> String {
        let target = match goal {
            Goal::Times(times) => format!("{times}×"),
            Goal::Value(value) if self.metric.higher_is_better => format!("≥ {}", figure(value)),
            Goal::Value(value) => format!("≤ {}", figure(value)),
            Goal::Match(pool) => format!("ahead of {pool}"),
            Goal::Within(factor, row) => format!("within {factor}× of `{row}`"),
        };
        let outcome = match PoolId::OURS.map(|pool| self.meets(goal, pool)) {
            [None, None] => return target,
            [Some(true), Some(false)] => "met by eager only",
            [Some(false), Some(true)] => "met by standard only",
            [Some(false), _] | [_, Some(false)] => "**missed**",
            _ => "met",
        };
        format!("{target}: {outcome}")
    }

    /// `None` if the run left out what the goal compares.
    fn meets(&self, goal: Goal, pool: PoolId) -> Option<bool> {
        let Self { samples, row, metric } = *self;
        let ours = samples.median(row.name, metric, pool)?;
        let (theirs, least_ratio) = match goal {
            Goal::Times(times) => (samples.best_peer(row.name, metric)?.1.median(), times),
            Goal::Value(value) => (value, 1.0),
            Goal::Match(other) => (samples.median(row.name, metric, other)?, 1.0),
            Goal::Within(factor, other) => (samples.median(other, metric, pool)?, 1.0 / factor),
        };
        Some(metric.ratio(ours, theirs) >= least_ratio)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{rows, samples::Sample};
    use PoolId::*;

    /// The last four cells for the first metric of the first row named.
    fn judged(values: &[(&str, PoolId, f64)]) -> String {
        let rows = rows::all();
        let row = rows.iter().find(|row| row.name == values[0].0).unwrap();
        let metric = &row.metrics[0];
        let sample = |&(row, pool, value): &(&str, _, _)| Sample {
            row: row.to_owned(),
            metric: metric.name.to_owned(),
            pool,
            round: 1,
            value,
        };
        let samples = &Samples(values.iter().map(sample).collect());
        Line { samples, row, metric }.summary()[5..].join(" | ")
    }

    #[test]
    fn a_rate_is_judged_against_the_highest_peer() {
        let values = [(Eager, 12.0), (Standard, 9.0), (Rayon, 6.0), (Tokio, 1.0)];
        assert_eq!(
            judged(&values.map(|(pool, value)| ("tiny-1x2", pool, value))),
            "rayon 6 | 2×, 1.50× | 2×: met by eager only | 4×: **missed**"
        );
    }

    #[test]
    fn a_time_is_judged_against_the_lowest_peer_and_bare_threads_are_no_peer() {
        let values = [(Eager, 4.0), (Rayon, 20.0), (Tokio, 8.0), (Spawn, 3.0)];
        assert_eq!(
            judged(&values.map(|(pool, value)| ("growth", pool, value))),
            "tokio 8 | 2×, – | 0.9×: met | ahead of spawn: **missed**"
        );
    }

    #[test]
    fn a_goal_without_its_comparison_gets_no_verdict() {
        assert_eq!(
            judged(&[("submit-100", Eager, 60.0), ("submit-10", Eager, 40.0)]),
            "– | –, – | 1×; within 1.25× of `submit-10`: **missed** | "
        );
    }
}
