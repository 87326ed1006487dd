/// One scrape, in Prometheus's text format.
pub struct Metrics(pub String);

impl Metrics {
    /// The values of a metric's series. `selector` is a name, or a name and one label: `name{reason="future"}`.
    pub fn values(&self, selector: &str) -> Vec<f64> {
        let (name, label) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let selected = samples.filter(|(series, _)| series.split('{').next() == Some(name) && series.contains(label));
        selected.map(|(_, value)| value.parse().unwrap()).collect()
    }

    /// The sum of [`Metrics::values`]; 0 if there are none.
    pub fn sum(&self, selector: &str) -> f64 {
        self.values(selector).iter().fold(0.0, |sum, value| sum + value)
    }
}
