//! The way from a pod to the store and to Redis, on which every request waits for the scheduler.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use funneld::publish::RedisConnection;
use futures::{
    StreamExt, TryStreamExt,
    channel::oneshot,
    stream::{self, BoxStream},
};
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, memory::InMemory, path::Path,
};
use parking_lot::Mutex;
use redis::{Arg, Cmd, ErrorKind, RedisResult, ServerErrorKind, Value};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Served,
    Refused,
    /// It takes effect, and the caller is told that it failed.
    ReplyLost,
    /// The caller is told that it failed, and it takes effect some time later.
    Late,
}

/// A write that its sender has given up on.
pub enum LateWrite {
    Put(Path, PutPayload, PutOptions),
    Delete(Vec<Path>),
    Redis(Cmd),
}

/// The servers, as all pods share them.
pub struct Servers {
    pub objects: InMemory,
    pub redis: Mutex<redis::Connection>,
    /// Whether pods treat Redis as a cluster, and write each public key by itself.
    pub cluster: bool,
    pub late: Mutex<Vec<LateWrite>>,
}

impl Servers {
    pub async fn land(&self, write: LateWrite) {
        match write {
            LateWrite::Put(path, payload, options) => drop(self.objects.put_opts(&path, payload, options).await),
            LateWrite::Delete(paths) => self.delete(paths).await,
            LateWrite::Redis(command) => drop(command.exec(&mut self.redis.lock())),
        }
    }

    async fn delete(&self, paths: Vec<Path>) {
        self.objects.delete_stream(stream::iter(paths).map(Ok).boxed()).try_collect::<Vec<_>>().await.unwrap();
    }
}

/// Where one task waits.
#[derive(Default)]
pub struct Gate {
    pub waiting: Mutex<Vec<(&'static str, oneshot::Sender<Fate>)>>,
    /// Files move several at a time, in an order that no seed controls, so they fail by this switch and do not wait.
    pub transfers_fail: AtomicBool,
    /// The connection to Redis broke, which the task learns at its next request.
    pub severed: AtomicBool,
}

#[derive(Clone)]
pub struct Network {
    pub servers: Arc<Servers>,
    pub gate: Arc<Gate>,
}

impl Network {
    pub async fn turn(&self, request: &'static str) -> Fate {
        let (decide, fate) = oneshot::channel();
        self.gate.waiting.lock().push((request, decide));
        fate.await.unwrap()
    }

    async fn fate_of(&self, request: &'static str, path: &Path) -> Fate {
        match path.extension() {
            Some("json") => self.turn(request).await,
            _ if self.gate.transfers_fail.load(Relaxed) => Fate::Refused,
            _ => Fate::Served,
        }
    }
}

fn failure<T>() -> Result<T> {
    Err(object_store::Error::Generic { store: "simulated", source: "no reply".into() })
}

#[async_trait]
impl ObjectStore for Network {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        match self.fate_of("put", path).await {
            Fate::Served => return self.servers.objects.put_opts(path, payload, options).await,
            Fate::Refused => {}
            Fate::ReplyLost => self.servers.land(LateWrite::Put(path.clone(), payload, options)).await,
            Fate::Late => self.servers.late.lock().push(LateWrite::Put(path.clone(), payload, options)),
        }
        failure()
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match self.fate_of("get", path).await {
            Fate::Served => self.servers.objects.get_opts(path, options).await,
            _ => failure(),
        }
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let network = self.clone();
        stream::once(async move {
            let paths = paths.try_collect().await?;
            match network.turn("delete").await {
                Fate::Served => {
                    network.servers.delete(paths).await;
                    return Ok(Path::ROOT);
                }
                Fate::Refused => {}
                Fate::ReplyLost => network.servers.delete(paths).await,
                Fate::Late => network.servers.late.lock().push(LateWrite::Delete(paths)),
            }
            failure()
        })
        .boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (network, folder) = (self.clone(), folder.cloned());
        let listing = async move {
            match network.turn("list").await {
                Fate::Served => Ok(network.servers.objects.list(folder.as_ref())),
                _ => failure(),
            }
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("simulated files are small")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("the store lists no folders")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the store copies nothing")
    }
}

#[async_trait]
impl RedisConnection for Network {
    async fn send(&self, command: Cmd) -> RedisResult<Value> {
        let first_key = command.args_iter().nth(3);
        let publishes = matches!(first_key, Some(Arg::Simple(key)) if key.starts_with(b"funnel:default:"));
        let fate = self.turn(if publishes { "publish" } else { "redis" }).await;
        match if self.gate.severed.swap(false, Relaxed) { Fate::Refused } else { fate } {
            Fate::Served => return command.query(&mut self.servers.redis.lock()),
            Fate::Refused => {}
            Fate::ReplyLost => self.servers.land(LateWrite::Redis(command)).await,
            Fate::Late => self.servers.late.lock().push(LateWrite::Redis(command)),
        }
        Err((ErrorKind::Server(ServerErrorKind::TryAgain), "simulated").into())
    }

    fn confines_scripts(&self) -> bool {
        self.servers.cluster
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated network")
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
