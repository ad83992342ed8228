//! The ratios against the best peer, as an SVG bar chart.

use anyhow::{ensure, Result};
use charts_rs::{HorizontalBarChart, Series};

use crate::{
    pools::PoolId,
    rows::{Goal, Row},
    samples::Samples,
};

/// Draws each metric whose target is a ratio. A ratio against zero has no length, and is left out.
pub fn svg(rows: &[Row], samples: &Samples) -> Result<String> {
    let mut labels = Vec::new();
    let mut bars = [Vec::new(), Vec::new()];
    // The chart is drawn from the bottom up.
    for row in rows.iter().rev() {
        for metric in row.metrics.iter().rev() {
            let is_relative = metric.must.iter().any(|goal| matches!(goal, Goal::Times(_)));
            let ratios = PoolId::OURS.map(|pool| {
                let ratio = samples.ratio(row.name, metric, pool);
                ratio.filter(|ratio| is_relative && ratio.is_normal())
            });
            let [Some(eager), Some(standard)] = ratios else {
                continue;
            };
            labels.push(match row.metrics.len() {
                1 => row.name.to_owned(),
                _ => format!("{}: {}", row.name, metric.name),
            });
            bars[0].push(eager as f32);
            bars[1].push(standard as f32);
        }
    }
    ensure!(
        !labels.is_empty(),
        "nothing to draw: the chart needs a row that ran on eager, standard and a peer"
    );

    let height = 110.0 + 36.0 * labels.len() as f32;
    let series = PoolId::OURS.iter().zip(bars).map(|(pool, ratios)| {
        let mut series = Series::new(pool.to_string(), ratios);
        series.label_show = true;
        series
    });
    let mut chart = HorizontalBarChart::new(series.collect(), labels);
    chart.width = 800.0;
    chart.height = height;
    chart.margin.right = 30.0;
    chart.title.text = "Times better than the best peer (1 is level)".to_owned();
    chart.series.label.formatter = "{c}×".to_owned();
    Ok(chart.svg()?)
}
