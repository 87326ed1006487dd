//! Made-up shop traffic and funnels to count it by, for `funneld demo`.

mod traffic;

use std::time::Duration;

use crossbeam_channel::{SendError, Sender};
pub use traffic::Shop;

use crate::model::Funnel;

const TICK: Duration = Duration::from_millis(100);

pub fn funnels() -> anyhow::Result<Vec<Funnel>> {
    Ok(Funnel::all_in(&serde_json::from_str(include_str!("funnels.json"))?)?)
}

/// Sends the shop's past as fast as it is taken, calls `live`, and then sends each record when it is due.
/// It ends when nobody listens any more.
pub fn feed(mut shop: Shop, records: &Sender<Vec<u8>>, live: impl FnOnce()) -> Result<(), SendError<Vec<u8>>> {
    let mut send_due = || {
        let now = crate::now();
        std::iter::from_fn(|| shop.next_by(now)).try_for_each(|arrival| records.send(arrival.json.into_bytes()))
    };
    send_due()?;
    live();
    loop {
        std::thread::sleep(TICK);
        send_due()?;
    }
}
