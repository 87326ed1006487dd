//! Aligned columns for a terminal.

use std::io::{Result, Write};

use console::{Alignment, measure_text_width, pad_str};

pub const WIDEST_CELL: usize = 72;

pub struct TextTable {
    /// `<` or `>` for each column.
    alignments: String,
    /// The headings come first.
    pub rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn new(alignments: &str, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self { alignments: String::new(), rows: vec![Vec::new()] };
        table.columns(alignments, headings);
        table
    }

    pub fn columns(&mut self, alignments: &str, headings: impl IntoIterator<Item = impl ToString>) {
        self.alignments.push_str(alignments);
        self.rows[0].extend(headings.into_iter().map(|heading| heading.to_string()));
    }

    pub fn write(mut self, out: &mut dyn Write) -> Result<()> {
        self.rows.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
        let width = |at: usize| self.rows.iter().filter_map(|row| row.get(at)).map(|c| measure_text_width(c)).max();
        let widths: Vec<_> = (0..self.alignments.len()).map(|at| width(at).unwrap_or(0).min(WIDEST_CELL)).collect();
        for row in &self.rows {
            let cells = row.iter().zip(&widths).zip(self.alignments.chars()).map(|((cell, width), side)| {
                pad_str(cell, *width, if side == '>' { Alignment::Right } else { Alignment::Left }, None)
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Names come from users' data, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
