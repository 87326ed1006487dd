//! Serves HTTP on a bounded number of connections.
//!
//! At the limit, a new connection takes the place of the one that has been idle longest. A connection is idle unless
//! it serves a caller who has shown a token, so strangers can neither use up the process's files nor lock anyone out.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::{Router, body::Body, extract::Request, response::Response, serve::Listener};
use futures::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;

use super::metrics;

/// Bounds a request's headers, and what is buffered in each direction.
const BUFFER_BYTES: usize = 64 << 10;
/// How long requests in flight have at a stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct ConnectionLimits {
    pub max_open: u32,
    /// How long a connection may take to send the headers of its next request.
    pub idle_timeout: Duration,
    /// How long it may read nothing of an answer.
    pub write_timeout: Duration,
}

/// The idle connections, longest idle first, each with the token that closes it.
#[derive(Default)]
struct IdleQueue {
    next_ticket: u64,
    by_ticket: BTreeMap<u64, CancellationToken>,
}

/// One open connection. Every request has it as an extension.
pub struct HttpConnection {
    queue: Arc<Mutex<IdleQueue>>,
    /// Its place in the queue, if it is there.
    ticket: Mutex<u64>,
    close: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

/// While this lives, its connection does not make way for new ones.
pub struct InUse(Arc<HttpConnection>);

impl HttpConnection {
    pub fn mark_in_use(self: Arc<Self>) -> InUse {
        self.leave_queue();
        InUse(self)
    }

    fn join_queue(&self) {
        let mut queue = self.queue.lock();
        queue.next_ticket += 1;
        let ticket = queue.next_ticket;
        let earlier = std::mem::replace(&mut *self.ticket.lock(), ticket);
        queue.by_ticket.remove(&earlier);
        queue.by_ticket.insert(ticket, self.close.clone());
    }

    fn leave_queue(&self) {
        self.queue.lock().by_ticket.remove(&*self.ticket.lock());
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.join_queue();
    }
}

impl Drop for HttpConnection {
    fn drop(&mut self) {
        self.leave_queue();
    }
}

/// Lets a router answer one request.
pub async fn route(router: Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(router).call(request).await;
    response
}

/// Serves until `shutdown`, and then gives the requests in flight a moment to end.
pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    mut listener: TcpListener,
    answer: impl Fn(Request) -> F + Clone + Send + 'static,
    limits: ConnectionLimits,
    shutdown: CancellationToken,
) {
    let room = Arc::new(Semaphore::new(limits.max_open as usize));
    let queue = Arc::<Mutex<IdleQueue>>::default();
    while let Some((socket, _)) = shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        let Some(permit) = make_room(&room, &queue).await else { continue };
        let close = CancellationToken::new();
        let connection = HttpConnection { queue: Arc::clone(&queue), ticket: Mutex::default(), close, _permit: permit };
        connection.join_queue();
        tokio::spawn(serve_one(socket, Arc::new(connection), answer.clone(), limits, shutdown.clone()));
    }
    drop(listener);
    let _ = tokio::time::timeout(GRACE, room.acquire_many(limits.max_open)).await;
}

/// `None` if every connection is in use.
async fn make_room(room: &Arc<Semaphore>, queue: &Mutex<IdleQueue>) -> Option<OwnedSemaphorePermit> {
    if room.available_permits() == 0 {
        metrics::CONNECTIONS_SHED.inc();
        let (_, longest_idle) = queue.lock().by_ticket.pop_first()?;
        longest_idle.cancel();
    }
    Arc::clone(room).acquire_owned().await.ok()
}

async fn serve_one<F: Future<Output = Response>>(
    socket: TcpStream,
    connection: Arc<HttpConnection>,
    answer: impl Fn(Request) -> F,
    limits: ConnectionLimits,
    shutdown: CancellationToken,
) {
    // An answer's last piece would otherwise wait for the acknowledgement of the one before it.
    let _ = socket.set_nodelay(true);
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(limits.write_timeout));
    let close = connection.close.clone();
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(Arc::clone(&connection));
        answer(request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.idle_timeout)
        .max_header_size(BUFFER_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(Box::pin(socket)), service);
    let mut serving = pin!(serving);
    // An error here is the client's: it hung up, stalled, or sent something that is not HTTP.
    tokio::select! {
        _ = serving.as_mut() => return,
        () = close.cancelled() => return,
        () = shutdown.cancelled() => serving.as_mut().graceful_shutdown(),
    }
    let _ = serving.await;
}
