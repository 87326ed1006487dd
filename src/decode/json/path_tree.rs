//! The wanted paths as a tree with a node for each part between dots, so that its size is the sum of their lengths.

use hashbrown::HashMap;

use crate::decode::cells::{CellId, WantedPaths};

#[derive(Debug)]
pub struct PathTree {
    nodes: Vec<PathNode>,
}

#[derive(Debug)]
pub struct PathNode {
    pub cell: CellId,
    /// The length of the path that ends here.
    pub length: usize,
    children: HashMap<Box<str>, u32>,
}

impl PathNode {
    /// Whether a wanted path leads through this one.
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }
}

impl PathTree {
    pub const ROOT: u32 = 0;

    pub fn new(paths: &mut WantedPaths) -> Self {
        let mut nodes = vec![PathNode { cell: paths.nameless_cell(), length: 0, children: HashMap::new() }];
        let wanted: Vec<_> = paths.all().map(|(path, cell)| (path.to_owned(), cell)).collect();
        for (path, cell) in wanted {
            let mut at = Self::ROOT as usize;
            let mut length = 0;
            for part in path.split('.') {
                length += part.len();
                let next = nodes.len();
                at = *nodes[at].children.entry(part.into()).or_insert(next as u32) as usize;
                if at == next {
                    nodes.push(PathNode { cell: paths.nameless_cell(), length, children: HashMap::new() });
                }
                length += 1;
            }
            nodes[at].cell = cell;
        }
        Self { nodes }
    }

    pub fn node(&self, number: u32) -> &PathNode {
        &self.nodes[number as usize]
    }

    /// The node of a key, which may hold dots itself, within the object at `outer`.
    pub fn find(&self, outer: u32, key: &str) -> Option<u32> {
        key.split('.').try_fold(outer, |at, part| self.node(at).children.get(part).copied())
    }
}
