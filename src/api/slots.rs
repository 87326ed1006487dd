//! Bounds the requests in flight and their memory, so that no token can crowd out the others.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use bytesize::ByteSize;
use futures::TryStreamExt;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connections::InUse;
use super::error::{ApiError, Code};
use super::settings::Settings;

/// Parsed JSON takes many times the memory of its text, so bodies larger than this take turns.
const LARGE_BODY_BYTES: usize = 32 << 10;
const LARGE_BODIES_AT_ONCE: usize = 2;
/// A token with this much left unread gets no further answer over `LARGE_ANSWER_BYTES`.
const MAX_UNSENT_BYTES: u64 = 64 << 20;
const LARGE_ANSWER_BYTES: u64 = 1 << 20;
const SENT_AT_A_TIME: usize = 64 << 10;

pub struct RequestSlots {
    max_requests: u32,
    max_body: ByteSize,
    /// By token.
    usage: Arc<Mutex<Vec<TokenUsage>>>,
    /// By token. An upload that stalls holds up only that token's other large ones.
    large_uploads: Vec<Semaphore>,
    large_bodies: Semaphore,
}

#[derive(Debug, Clone, Copy, Default)]
struct TokenUsage {
    requests: u32,
    unsent_bytes: u64,
}

/// One request's place, from its headers to the last byte of its answer.
pub struct RequestSlot {
    usage: Arc<Mutex<Vec<TokenUsage>>>,
    token: usize,
    unsent_bytes: u64,
    _connection: InUse,
}

/// The turn of a large body, which lasts as long as this does.
pub struct BodyTurn<'a>(Vec<SemaphorePermit<'a>>);

impl RequestSlots {
    pub fn new(settings: &Settings) -> Self {
        // With no tokens, all callers count as one.
        let tokens = settings.tokens.len().max(1);
        Self {
            max_requests: settings.max_requests,
            max_body: settings.max_body,
            usage: Arc::new(Mutex::new(vec![TokenUsage::default(); tokens])),
            large_uploads: (0..tokens).map(|_| Semaphore::new(LARGE_BODIES_AT_ONCE)).collect(),
            large_bodies: Semaphore::new(LARGE_BODIES_AT_ONCE),
        }
    }

    /// One token may take all of `max_requests`. As many again are kept for tokens that have few: with the default
    /// of 128, a token with under 8 requests in flight is served until there are 256 in all.
    pub fn take(&self, token: usize, connection: InUse) -> Result<RequestSlot, ApiError> {
        let limit = self.max_requests;
        let mut usage = self.usage.lock();
        let in_flight: u32 = usage.iter().map(|token| token.requests).sum();
        let has_few = usage[token].requests < limit.div_ceil(16);
        if in_flight >= if has_few { limit.saturating_mul(2) } else { limit } {
            let message = format!("{limit} requests are being served already (api.max_requests). Try again.");
            return Err(Code::Busy.with(message));
        }
        usage[token].requests += 1;
        Ok(RequestSlot { usage: Arc::clone(&self.usage), token, unsent_bytes: 0, _connection: connection })
    }

    /// Reads a caller's body. A large one waits for a turn of its token's to arrive, and then for one of the pod's.
    pub async fn read_body(&self, slot: &RequestSlot, body: Body) -> Result<(Bytes, BodyTurn<'_>), ApiError> {
        let mut turn = BodyTurn(Vec::new());
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let unreadable = |error| Code::Invalid.with(format!("The body cannot be read: {error}."));
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            let length = bytes.len() + chunk.len();
            if length as u64 > self.max_body.as_u64() {
                let message = format!("The body is over the limit of {} (api.max_body).", self.max_body);
                return Err(Code::TooLarge.with(message));
            }
            if length > LARGE_BODY_BYTES && turn.0.is_empty() {
                turn.0.extend(self.large_uploads[slot.token].acquire().await);
            }
            bytes.extend_from_slice(&chunk);
        }
        if bytes.len() > LARGE_BODY_BYTES {
            turn.0.extend(self.large_bodies.acquire().await);
        }
        Ok((bytes.into(), turn))
    }
}

impl RequestSlot {
    /// Keeps the slot until the answer has been sent.
    pub fn send(mut self, response: Response) -> Result<Response, ApiError> {
        let bytes = response.body().size_hint().lower();
        {
            let unsent = &mut self.usage.lock()[self.token].unsent_bytes;
            if bytes > LARGE_ANSWER_BYTES && *unsent > MAX_UNSENT_BYTES {
                return Err(Code::Busy.with("This token has over 64 MiB of answers that it has not read. Try again."));
            }
            *unsent += bytes;
        }
        self.unsent_bytes = bytes;
        Ok(response.map(|body| Body::new(SlotBody { body, unsent: Bytes::new(), _slot: self })))
    }
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        let usage = &mut self.usage.lock()[self.token];
        usage.requests -= 1;
        usage.unsent_bytes -= self.unsent_bytes;
    }
}

/// Hands an answer over in small pieces. The server would take a whole one at once, and drop the slot unsent.
struct SlotBody {
    body: Body,
    unsent: Bytes,
    _slot: RequestSlot,
}

impl HttpBody for SlotBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => self.unsent = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
        }
        let length = self.unsent.len().min(SENT_AT_A_TIME);
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact();
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + self.unsent.len() as u64))
    }
}
