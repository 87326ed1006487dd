//! Prints figures as they are measured, beside their targets.

#[derive(Default)]
pub struct Report {
    pub misses: usize,
}

impl Report {
    pub fn heading(&self, text: &str) {
        println!("\n{text}");
    }

    pub fn figure(&self, name: &str, value: f64, unit: &str) {
        print_line(name, value, unit, "");
    }

    pub fn at_most(&mut self, name: &str, value: f64, unit: &str, limit: f64) {
        self.judge(name, value, unit, value <= limit, &format!("at most {limit}"));
    }

    pub fn at_least(&mut self, name: &str, value: f64, unit: &str, limit: f64) {
        self.judge(name, value, unit, value >= limit, &format!("at least {limit}"));
    }

    fn judge(&mut self, name: &str, value: f64, unit: &str, met: bool, target: &str) {
        self.misses += usize::from(!met);
        print_line(name, value, unit, &format!("{} ({target})", if met { "ok" } else { "MISSED" }));
    }
}

fn print_line(name: &str, value: f64, unit: &str, verdict: &str) {
    let decimals = if value >= 100.0 || value.fract() == 0.0 { 0 } else { 2 };
    println!("{}", format!("  {name:<52}{value:>12.decimals$} {unit:<10}{verdict}").trim_end());
}

/// The nearest-rank percentile.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

/// The median seconds of three runs, and the last one's result.
pub fn median<T>(mut run: impl FnMut() -> (f64, T)) -> (f64, T) {
    let [(first, _), (second, _), (third, result)] = [run(), run(), run()];
    (percentile(&[first, second, third], 50), result)
}

/// How many seconds `work` takes, and its result.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = std::time::Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64(), result)
}
