//! A store behind the network.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener},
    path::Path,
};

use funneld::store::{Commit, Objects, Refusal, Settings, Store, Stream};

use crate::proxy::Proxy;
use crate::rig::Rig;
use crate::support::{S3, Scratch, wait_for};

fn connect(endpoint: String, others: impl IntoIterator<Item = (&'static str, String)>) -> Objects {
    let options =
        others.into_iter().chain([("AWS_ENDPOINT", endpoint)]).map(|(key, value)| (key.to_lowercase(), value));
    let settings = Settings { url: Some(S3::URL.into()), options: options.collect(), ..Settings::default() };
    Objects::connect(&settings, Path::new("")).unwrap()
}

#[test]
fn an_s3_that_loses_replies_or_is_down_loses_nothing() {
    let (mut rig, mut s3) = (Rig { store: S3::URL.into(), ..Rig::new(1) }, S3::start());
    let port = s3.environment()[0].1.rsplit(':').next().unwrap().parse().unwrap();
    let proxy = Proxy::to(port, "if-none-match");
    let endpoint = ("AWS_ENDPOINT", format!("http://127.0.0.1:{}", proxy.port));
    let mut pod = rig.static_pod().envs(s3.environment()).envs([endpoint]).start();
    rig.produce(300);
    pod.wait_until_stored(300);

    proxy.lose(4);
    rig.produce(300);
    wait_for("manifests landed unacknowledged", || proxy.has_lost_them());
    pod.wait_until_stored(600);
    assert_eq!(pod.metrics().sum("funneld_partition_restarts_total"), 0.0, "its own write is not taken for a rival's");

    s3.process.kill();
    rig.produce(300);
    rig.assert_live(&pod);
    wait_for("the outage showed", || pod.metrics().sum(r#"funneld_store_failures_total{operation="commit"}"#) > 0.0);
    s3.restart();
    pod.wait_until_stored(900);
    pod.restart();
    rig.assert_exact(&pod);
}

#[tokio::test]
async fn a_large_file_goes_up_once_and_comes_back_in_parts() {
    let (s3, scratch) = (S3::start(), Scratch::new());
    let objects = connect(s3.environment()[0].1.clone(), s3.environment());
    let store = Store::open(objects, &Stream { partitions: 1, ..Stream::default() }, false).await.unwrap();
    let [first, second] = ["first", "second"].map(|name| scratch.path(name));
    let mut lease = store.take(0, "", first.as_ref()).await.unwrap();
    let mut table = vec![0; 17_000_000];
    fastrand::Rng::with_seed(1).fill(&mut table);
    scratch.write("first/000001.sst", &table);
    scratch.write("first/empty", "");
    let commit = Commit { dir: first.into(), progress: Default::default(), events: Default::default() };
    lease.commit(commit.clone()).await.unwrap();
    let uploaded = lease.manifest().state.clone();
    lease.commit(commit).await.unwrap();
    assert_eq!(lease.manifest().state, uploaded);

    store.take(0, "", second.as_ref()).await.unwrap();
    assert!(fs::read(scratch.path("second/000001.sst")).unwrap() == table);
    assert_eq!(fs::read(scratch.path("second/empty")).unwrap(), b"");
}

#[tokio::test]
async fn a_server_that_ignores_conditions_is_refused() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut request, mut buffer) = (Vec::new(), [0; 4096]);
            while !request.ends_with(b"\r\n\r\nprobe")
                && let Ok(length @ 1..) = client.read(&mut buffer)
            {
                request.extend(&buffer[..length]);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\netag: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        }
    });
    let login = [("allow_http", "true"), ("access_key_id", "key"), ("secret_access_key", "secret")];
    let objects = connect(endpoint, login.map(|(key, value)| (key, value.to_owned())));
    let error = Store::open(objects, &Stream::default(), false).await.unwrap_err();
    assert!(Refusal::is_cause_of(&error) && error.to_string().contains("conditional writes"), "{error:#}");
}
