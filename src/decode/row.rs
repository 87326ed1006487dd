//! Rows of a table, read without making JSON of them.

use std::ops::Range;

use super::assemble::{ArrivalTimes, Assembler};
use super::cells::{CellId, CellKind, Cells, WantedPaths};
use super::mapping::Mapping;
use super::settings::Settings;
use crate::model::{Event, Millis, Rejection};

/// Decodes rows whose cells are all text, for settings that unpack nothing. Its events have no `body`.
#[derive(Debug)]
pub struct RowDecoder {
    /// The columns that are read, by position.
    wanted: Vec<(usize, CellId)>,
    cells: Cells,
    assembler: Assembler,
}

impl RowDecoder {
    pub fn new(settings: &Settings, columns: &[String], fields: &[String]) -> anyhow::Result<Self> {
        let mut paths = WantedPaths::default();
        let assembler = Assembler::new(Mapping::new(settings)?, fields, &mut paths);
        let wanted = columns.iter().enumerate().filter_map(|(at, name)| Some((at, paths.get(name)?))).collect();
        Ok(Self { wanted, cells: Cells::new(&paths), assembler })
    }

    /// `cells` are spans of `text`, by column.
    #[inline]
    pub fn decode(
        &mut self,
        text: &str,
        cells: &[Range<usize>],
        now: Millis,
        mut emit: impl FnMut(Result<&Event, Rejection>),
    ) {
        self.cells.clear();
        for &(column, cell) in &self.wanted {
            self.cells.set(cell, 0, CellKind::Text, cells.get(column).cloned().unwrap_or_default());
        }
        let arrival = ArrivalTimes { record_time: None, now };
        if let Err(rejection) = self.assembler.assemble(&mut self.cells, text, &[], arrival, &mut emit) {
            emit(Err(rejection));
        }
    }
}
