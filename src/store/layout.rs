//! The name of every object.

use object_store::path::Path;

use super::{Epoch, Generation};

pub fn identity() -> Path {
    Path::from("identity")
}

pub fn documents(name: &str) -> Path {
    Path::from(format!("documents/{name}"))
}

pub fn probe() -> Path {
    Path::from("conditional-write-probe")
}

pub fn numbered(folder: &Path, number: u64) -> Path {
    Path::from(format!("{folder}/{number:012}.json"))
}

pub fn number_of(path: &Path) -> Option<u64> {
    path.filename()?.strip_suffix(".json")?.parse().ok()
}

/// The epoch that uploaded a file.
pub fn epoch_of(path: &Path) -> Option<Epoch> {
    path.filename()?.split('-').next()?.parse().ok().map(Epoch)
}

/// The objects of one partition in one generation.
#[derive(Debug, Clone)]
pub struct Layout {
    generation: Generation,
    partition: u32,
}

impl Layout {
    pub fn new(generation: Generation, partition: u32) -> Self {
        Self { generation, partition }
    }

    pub fn manifests(&self) -> Path {
        self.folder("manifests")
    }

    pub fn state(&self) -> Path {
        self.folder("state")
    }

    pub fn events(&self) -> Path {
        self.folder("events")
    }

    pub fn new_state_file(&self, epoch: Epoch, file: &str) -> String {
        format!("{}/{}-{file}", self.state(), unique(epoch))
    }

    pub fn new_event_file(&self, epoch: Epoch, folder: &str) -> String {
        format!("{}/{folder}/{}.parquet", self.events(), unique(epoch))
    }

    fn folder(&self, kind: &str) -> Path {
        Path::from(format!("generations/{}/{kind}/p{}", self.generation, self.partition))
    }
}

/// No name is used twice, so a write or delete that lands late cannot hit a file that someone needs.
fn unique(epoch: Epoch) -> String {
    format!("{epoch}-{:016x}", fastrand::u64(..))
}
