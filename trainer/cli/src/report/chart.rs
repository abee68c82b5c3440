//! Line charts, as SVG.

use maud::{Markup, html};

use super::axis::Axis;

const SIZE: (f64, f64) = (520., 270.);
/// The plot's left, top, right and bottom.
const PLOT: (f64, f64, f64, f64) = (52., 10., 502., 228.);

pub struct Curve<'a> {
    pub run: usize,
    pub name: &'a str,
    pub dashed: bool,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Any,
    /// The axis starts at 0.
    Amounts,
    /// Whole numbers from 0, which change in steps.
    Counts,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub across: &'a str,
    pub values: Values,
    pub curves: Vec<Curve<'a>>,
}

/// Runs take ten colours in turn, and the second ten are dotted.
pub fn style_of(run: usize) -> String {
    format!("run{}{}", run % 10, if run >= 10 { " dotted" } else { "" })
}

impl Chart<'_> {
    pub fn render(&self) -> Markup {
        let (left, top, right, bottom) = PLOT;
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let x = Axis::covering(points().map(|point| point.0).chain([0.]), false);
        let zero = (self.values != Values::Any).then_some(0.);
        let y = Axis::covering(points().map(|point| point.1).chain(zero), self.values == Values::Counts);
        let across = |place: f64| format!("{:.1}", left + place * (right - left));
        let down = |place: f64| format!("{:.1}", bottom - place * (bottom - top));
        let path = |curve: &Curve<'_>| {
            let steps = curve.points.iter().enumerate().map(|(index, point)| {
                let (x, y) = (across(x.place(point.0)), down(y.place(point.1)));
                match index {
                    // A line of no length still has its round ends, so a lone point shows.
                    0 => format!("M{x} {y}h0"),
                    _ if self.values == Values::Counts => format!("H{x}V{y}"),
                    _ => format!("L{x} {y}"),
                }
            });
            steps.collect::<String>()
        };
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox={ "0 0 " (SIZE.0) " " (SIZE.1) } role="img" aria-label={ (self.title) " against " (self.across) } {
                    @for (place, label) in y.ticks() {
                        line x1=(left) x2=(right) y1=(down(place)) y2=(down(place)) {}
                        text x=(left - 6.) y=(down(place)) dy="4" text-anchor="end" { (label) }
                    }
                    @for (place, label) in x.ticks() {
                        text x=(across(place)) y=(bottom + 17.) text-anchor="middle" { (label) }
                    }
                    text x=(across(0.5)) y=(bottom + 36.) text-anchor="middle" { (self.across) }
                    @if points().next().is_none() {
                        text x=(across(0.5)) y=(down(0.5)) text-anchor="middle" { "nothing was recorded" }
                    }
                    @for curve in self.curves.iter().filter(|curve| !curve.points.is_empty()) {
                        path .(style_of(curve.run)) .dashed[curve.dashed] .lone[curve.points.len() == 1] d=(path(curve)) {
                            title { (curve.name) }
                        }
                    }
                }
            }
        }
    }
}
