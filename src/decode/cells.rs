//! What a record holds at the paths that someone wants: the meeting point of all formats.

use std::ops::Range;

use hashbrown::HashMap;

/// A wanted path's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cell(u32);

impl Cell {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The wanted paths, each once.
#[derive(Debug, Default)]
pub struct Paths {
    names: Vec<String>,
    cells: HashMap<String, Cell>,
}

impl Paths {
    pub fn cell(&mut self, path: &str) -> Cell {
        *self.cells.entry_ref(path).or_insert_with(|| {
            self.names.push(path.to_owned());
            Cell(self.names.len() as u32 - 1)
        })
    }

    pub fn get(&self, path: &str) -> Option<Cell> {
        self.cells.get(path).copied()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Missing,
    Text,
    /// A text that the record does not hold letter for letter.
    Written,
    List,
    Object,
}

#[derive(Debug, Clone, Copy, Default)]
struct Span {
    kind: Kind,
    start: u32,
    end: u32,
    rank: u64,
}

/// Spans of one record, by cell. Reused from record to record; clearing costs what was set, not what could be.
#[derive(Debug)]
pub struct Cells {
    spans: Vec<Span>,
    present: Vec<Cell>,
    written: String,
}

impl Cells {
    pub fn new(paths: &Paths) -> Self {
        Self { spans: vec![Span::default(); paths.names.len()], present: Vec::new(), written: String::new() }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.present.iter().for_each(|cell| self.spans[cell.index()].kind = Kind::Missing);
        self.present.clear();
        self.written.clear();
    }

    /// An empty span is missing. Of two values for one cell, that of the lower rank stands, or else the later.
    #[inline(always)]
    pub fn set(&mut self, cell: Cell, rank: u64, kind: Kind, span: Range<usize>) {
        let held = &mut self.spans[cell.index()];
        if span.is_empty() {
            return;
        } else if held.kind == Kind::Missing {
            self.present.push(cell);
        } else if held.rank < rank {
            return;
        }
        *held = Span { kind, start: span.start as u32, end: span.end as u32, rank };
    }

    /// Sets the text that `write` appends.
    #[inline(never)]
    pub fn write(&mut self, cell: Cell, rank: u64, write: impl FnOnce(&mut String)) {
        let start = self.written.len();
        write(&mut self.written);
        self.set(cell, rank, Kind::Written, start..self.written.len());
    }

    pub fn present(&self) -> &[Cell] {
        &self.present
    }

    #[inline]
    pub fn kind(&self, cell: Cell) -> Kind {
        self.spans[cell.index()].kind
    }

    #[inline(always)]
    pub fn text<'a>(&'a self, cell: Cell, record: &'a str) -> Option<&'a str> {
        let Span { kind, start, end, .. } = self.spans[cell.index()];
        match kind {
            Kind::Text => record.get(start as usize..end as usize),
            Kind::Written => self.written.get(start as usize..end as usize),
            Kind::Missing | Kind::List | Kind::Object => None,
        }
    }

    /// The JSON of a list.
    pub fn list<'a>(&self, cell: Cell, record: &'a str) -> Option<&'a str> {
        let Span { kind, start, end, .. } = self.spans[cell.index()];
        record.get(start as usize..end as usize).filter(|_| kind == Kind::List)
    }
}
