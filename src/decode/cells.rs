//! What a record holds at the paths that someone wants: the meeting point of all formats.

use std::ops::Range;

use hashbrown::HashMap;

/// A wanted path's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CellId(u32);

impl CellId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The wanted paths, each once.
#[derive(Debug, Default)]
pub struct WantedPaths {
    cells: HashMap<String, CellId>,
    count: u32,
}

impl WantedPaths {
    pub fn cell(&mut self, path: &str) -> CellId {
        self.get(path).unwrap_or_else(|| {
            let cell = self.nameless_cell();
            self.cells.insert(path.to_owned(), cell);
            cell
        })
    }

    /// A cell for an object that wanted paths only lead through.
    pub fn nameless_cell(&mut self) -> CellId {
        self.count += 1;
        CellId(self.count - 1)
    }

    pub fn get(&self, path: &str) -> Option<CellId> {
        self.cells.get(path).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, CellId)> {
        self.cells.iter().map(|(path, cell)| (path.as_str(), *cell))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CellKind {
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
    kind: CellKind,
    start: u32,
    end: u32,
    rank: u64,
}

/// Spans of one record, by cell. Reused from record to record; clearing costs what was set, not what could be.
#[derive(Debug)]
pub struct Cells {
    spans: Vec<Span>,
    present: Vec<CellId>,
    written: String,
}

impl Cells {
    pub fn new(paths: &WantedPaths) -> Self {
        Self { spans: vec![Span::default(); paths.count as usize], present: Vec::new(), written: String::new() }
    }

    #[inline]
    pub fn clear(&mut self) {
        for cell in &self.present {
            self.spans[cell.index()].kind = CellKind::Missing;
        }
        self.present.clear();
        self.written.clear();
    }

    /// An empty span is missing. Of two values for one cell, that of the lower rank stands, or else the later.
    #[inline(always)]
    pub fn set(&mut self, cell: CellId, rank: u64, kind: CellKind, span: Range<usize>) {
        let held = &mut self.spans[cell.index()];
        if span.is_empty() {
            return;
        } else if held.kind == CellKind::Missing {
            self.present.push(cell);
        } else if held.rank < rank {
            return;
        }
        *held = Span { kind, start: span.start as u32, end: span.end as u32, rank };
    }

    /// Sets the text that `write` appends.
    #[inline(never)]
    pub fn write(&mut self, cell: CellId, rank: u64, write: impl FnOnce(&mut String)) {
        let start = self.written.len();
        write(&mut self.written);
        self.set(cell, rank, CellKind::Written, start..self.written.len());
    }

    pub fn present(&self) -> &[CellId] {
        &self.present
    }

    #[inline]
    pub fn kind(&self, cell: CellId) -> CellKind {
        self.spans[cell.index()].kind
    }

    #[inline(always)]
    pub fn text<'a>(&'a self, cell: CellId, record: &'a str) -> Option<&'a str> {
        let Span { kind, start, end, .. } = self.spans[cell.index()];
        match kind {
            CellKind::Text => record.get(start as usize..end as usize),
            CellKind::Written => self.written.get(start as usize..end as usize),
            CellKind::Missing | CellKind::List | CellKind::Object => None,
        }
    }

    /// The JSON of a list.
    pub fn list<'a>(&self, cell: CellId, record: &'a str) -> Option<&'a str> {
        let Span { kind, start, end, .. } = self.spans[cell.index()];
        record.get(start as usize..end as usize).filter(|_| kind == CellKind::List)
    }
}
