//! Lets a binary linked against a prebuilt RocksDB find it again at run time.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    println!("cargo::rerun-if-env-changed=ROCKSDB_STATIC");
    let is_shared = std::env::var_os("ROCKSDB_STATIC").is_none();
    if is_shared && let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
