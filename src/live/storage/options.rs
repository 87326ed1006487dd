//! How RocksDB is set up.

use rocksdb::{
    BlockBasedOptions, DBCompactionStyle, DBCompressionType, LogLevel, MergeOperands, Options, UniversalCompactOptions,
};

use super::expiry::SharedRules;

/// One cache of blocks, indexes and filters for all of a process's partitions.
#[derive(Clone)]
pub struct BlockCache(rocksdb::Cache);

impl BlockCache {
    pub fn new(bytes: usize) -> Self {
        let mut options = rocksdb::LruCacheOptions::default();
        options.set_capacity(bytes);
        // Few shards, so that a large table's filter fits in one.
        options.set_num_shard_bits(2);
        Self(rocksdb::Cache::new_lru_cache_opts(&options))
    }
}

pub(super) fn options(cache: &BlockCache, rules: &SharedRules) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&cache.0);
    table.set_cache_index_and_filter_blocks(true);
    table.set_bloom_filter(10.0, false);

    // Logs are appended to and rarely overwritten, so tiers waste little space, and rewrite far less than levels.
    let mut tiers = UniversalCompactOptions::default();
    tiers.set_min_merge_width(4);
    tiers.set_size_ratio(50);
    tiers.set_max_size_amplification_percent(1000);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_universal_compaction_options(&tiers);
    options.set_level_zero_file_num_compaction_trigger(12);
    options.set_level_zero_slowdown_writes_trigger(1000);
    options.set_level_zero_stop_writes_trigger(1000);
    // Most of a log is hashes, which do not compress.
    options.set_compression_type(DBCompressionType::None);
    options.set_compaction_filter_factory(rules.clone());
    let rules = rules.clone();
    options.set_merge_operator_associative("funneld", move |key: &[u8], base: Option<&[u8]>, more: &MergeOperands| {
        Some(rules.merge(key, base, more))
    });
    options.set_max_manifest_file_size(256 << 10);
    options.set_manifest_preallocation_size(0);
    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(1);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}
