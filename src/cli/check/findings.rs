//! The lines that `check` prints.

use std::fmt::Display;

use anyhow::Result;

/// Prints each finding as it comes, since a dead server may take a while to show itself.
#[derive(Default)]
pub struct Findings {
    pub failures: usize,
}

impl Findings {
    pub fn ok(&self, subject: &str, text: impl Display) {
        println!("ok       {subject}: {text}");
    }

    pub fn warn(&self, subject: &str, text: impl Display) {
        println!("warning  {subject}: {text}");
    }

    /// Reports a failure, and passes a success on.
    pub fn of<T>(&mut self, subject: &str, outcome: Result<T>) -> Option<T> {
        let fail = |error: &anyhow::Error| {
            println!("FAILED   {subject}: {error:#}");
            self.failures += 1;
        };
        outcome.inspect_err(fail).ok()
    }

    pub fn report(&mut self, subject: &str, outcome: Result<String>) {
        if let Some(text) = self.of(subject, outcome) {
            self.ok(subject, text);
        }
    }
}
