//! A learning curve as SVG.

use super::Point;

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 320.0;
const MARGIN: f64 = 48.0;

pub fn plot(points: &[Point]) -> String {
    let most = points.iter().map(|point| point.answers).max().unwrap_or(0).max(1);
    let across = |answers: usize| MARGIN + answers as f64 / most as f64 * (WIDTH - 2.0 * MARGIN);
    let down = |score: f64| HEIGHT - MARGIN - score / 100.0 * (HEIGHT - 1.75 * MARGIN);
    let label = |x: f64, y: f64, colour: &str, words: &dyn std::fmt::Display| {
        format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="middle" fill="{colour}">{words}</text>"#)
    };

    let mut parts = vec![format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#)];
    for score in (0..=100).step_by(20).map(f64::from) {
        parts.push(format!(r##"<path d="M{MARGIN} {:.1}H{}" stroke="#ddd"/>"##, down(score), across(most)));
        parts.push(label(MARGIN - 18.0, down(score) + 4.0, "black", &score));
    }
    let ticks = (0..=4).map(|quarter| most * quarter / 4);
    parts.extend(ticks.map(|answers| label(across(answers), HEIGHT - MARGIN + 18.0, "black", &answers)));
    parts.push(label(WIDTH / 2.0, HEIGHT - 10.0, "black", &"answers"));
    for (index, (name, colour)) in
        [("precision", "#b5451b"), ("recall", "#2e7d32"), ("F1", "#1f5fa8")].iter().enumerate()
    {
        let place =
            |one: &Point| format!("{:.1},{:.1}", across(one.answers), down([one.precision, one.recall, one.f1][index]));
        let (line, width) =
            (points.iter().map(place).collect::<Vec<_>>().join(" "), if *name == "F1" { 2.5 } else { 1.0 });
        parts.push(format!(r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#));
        parts.push(label(WIDTH / 2.0 + 80.0 * (index as f64 - 1.0), 20.0, colour, name));
    }
    let size = format!(r#"viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="12""#);
    format!("<svg xmlns=\"http://www.w3.org/2000/svg\" {size}>\n{}\n</svg>\n", parts.join("\n"))
}
