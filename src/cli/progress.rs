//! A progress bar, where there is a terminal to show it on.

use std::{
    io::{IsTerminal, stderr},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

const STEPS: f64 = 1000.0;
const TICK: Duration = Duration::from_millis(150);

/// Runs `work`. A quick one ends before any bar is drawn; one of unknown length shows only its time.
pub fn with_bar<T>(share_done: impl Fn() -> f64 + Send, work: impl FnOnce() -> T) -> T {
    if !stderr().is_terminal() {
        return work();
    }
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let bar = ProgressBar::new(STEPS as u64);
            while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let share = share_done();
                let template = if share > 0.0 { "{bar:40} {percent}%, {eta} left" } else { "{spinner} {elapsed}" };
                bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
                bar.set_position((share * STEPS) as u64);
                bar.tick();
            }
            bar.finish_and_clear();
        });
        let outcome = work();
        drop(working);
        outcome
    })
}
