//! Line charts, as SVG.

use maud::{Markup, html};

use super::axis::Axis;

const SIZE: (f64, f64) = (520., 270.);
/// The left, top, right and bottom edges of the plot area.
const PLOT: (f64, f64, f64, f64) = (52., 10., 502., 228.);

pub struct Curve<'a> {
    pub run: usize,
    pub name: &'a str,
    pub dashed: bool,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum YScale {
    Any,
    /// The axis starts at 0.
    FromZero,
    /// Whole numbers from 0, which change in steps.
    Counts,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub x_label: &'a str,
    pub y_scale: YScale,
    pub curves: Vec<Curve<'a>>,
}

/// Returns the CSS classes for a run. Runs cycle through ten colours, and those after the tenth are dotted.
pub fn css_classes(run: usize) -> String {
    format!("run{}{}", run % 10, if run >= 10 { " dotted" } else { "" })
}

impl Chart<'_> {
    pub fn render(&self) -> Markup {
        let (left, top, right, bottom) = PLOT;
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let x = Axis::covering(points().map(|point| point.0).chain([0.]), false);
        let zero = (self.y_scale != YScale::Any).then_some(0.);
        let y = Axis::covering(points().map(|point| point.1).chain(zero), self.y_scale == YScale::Counts);
        let svg_x = |position: f64| format!("{:.1}", left + position * (right - left));
        let svg_y = |position: f64| format!("{:.1}", bottom - position * (bottom - top));
        let path = |curve: &Curve<'_>| {
            let steps = curve.points.iter().enumerate().map(|(index, point)| {
                let (x, y) = (svg_x(x.position(point.0)), svg_y(y.position(point.1)));
                match index {
                    // A line of zero length is drawn with round caps, which makes a single point visible.
                    0 => format!("M{x} {y}h0"),
                    _ if self.y_scale == YScale::Counts => format!("H{x}V{y}"),
                    _ => format!("L{x} {y}"),
                }
            });
            steps.collect::<String>()
        };
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox={ "0 0 " (SIZE.0) " " (SIZE.1) } role="img" aria-label={ (self.title) " against " (self.x_label) } {
                    @for (position, label) in y.ticks() {
                        line x1=(left) x2=(right) y1=(svg_y(position)) y2=(svg_y(position)) {}
                        text x=(left - 6.) y=(svg_y(position)) dy="4" text-anchor="end" { (label) }
                    }
                    @for (position, label) in x.ticks() {
                        text x=(svg_x(position)) y=(bottom + 17.) text-anchor="middle" { (label) }
                    }
                    text x=(svg_x(0.5)) y=(bottom + 36.) text-anchor="middle" { (self.x_label) }
                    @if points().next().is_none() {
                        text x=(svg_x(0.5)) y=(svg_y(0.5)) text-anchor="middle" { "nothing was recorded" }
                    }
                    @for curve in self.curves.iter().filter(|curve| !curve.points.is_empty()) {
                        path .(css_classes(curve.run)) .dashed[curve.dashed] .lone[curve.points.len() == 1] d=(path(curve)) {
                            title { (curve.name) }
                        }
                    }
                }
            }
        }
    }
}
