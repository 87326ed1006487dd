//! Snowplow's enriched TSV, which has no header and no quoting.

use std::sync::LazyLock;

use super::field_name::is_among;
use super::json::{self, Object};
use super::seek::{is, seek};

const COLUMNS: &str = "app_id platform etl_tstamp collector_tstamp dvce_created_tstamp event event_id txn_id \
    name_tracker v_tracker v_collector v_etl user_id user_ipaddress user_fingerprint domain_userid domain_sessionidx \
    network_userid geo_country geo_region geo_city geo_zipcode geo_latitude geo_longitude geo_region_name ip_isp \
    ip_organization ip_domain ip_netspeed page_url page_title page_referrer page_urlscheme page_urlhost page_urlport \
    page_urlpath page_urlquery page_urlfragment refr_urlscheme refr_urlhost refr_urlport refr_urlpath refr_urlquery \
    refr_urlfragment refr_medium refr_source refr_term mkt_medium mkt_source mkt_term mkt_content mkt_campaign \
    contexts se_category se_action se_label se_property se_value unstruct_event tr_orderid tr_affiliation tr_total \
    tr_tax tr_shipping tr_city tr_state tr_country ti_orderid ti_sku ti_name ti_category ti_price ti_quantity \
    pp_xoffset_min pp_xoffset_max pp_yoffset_min pp_yoffset_max useragent br_name br_family br_version br_type \
    br_renderengine br_lang br_features_pdf br_features_flash br_features_java br_features_director \
    br_features_quicktime br_features_realplayer br_features_windowsmedia br_features_gears br_features_silverlight \
    br_cookies br_colordepth br_viewwidth br_viewheight os_name os_family os_manufacturer os_timezone dvce_type \
    dvce_ismobile dvce_screenwidth dvce_screenheight doc_charset doc_width doc_height tr_currency tr_total_base \
    tr_tax_base tr_shipping_base ti_currency ti_price_base base_currency geo_timezone mkt_clickid mkt_network \
    etl_tags dvce_sent_tstamp refr_domain_userid refr_dvce_tstamp derived_contexts domain_sessionid derived_tstamp \
    event_vendor event_name event_format event_version event_fingerprint true_tstamp";

static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| COLUMNS.split(' ').map(str::to_owned).collect());

/// Whether a line has as many columns as an enriched event.
pub fn is_enriched_tsv(line: &[u8]) -> bool {
    memchr::memchr_iter(b'\t', line).count() == 130
}

/// For a look at a record whose preset is not yet known: the names of its columns, and its JSON, if it is enriched TSV.
pub fn enriched_tsv_as_json(record: &[u8]) -> Option<(&'static [String], String)> {
    let line = str::from_utf8(record).ok().filter(|line| !line.starts_with('{') && is_enriched_tsv(record))?;
    let mut json = String::new();
    to_json(line, &[], &mut json);
    Some((&NAMES, json))
}

/// The columns in `json_fields` hold JSON, which is written as it is.
pub fn to_json<'a>(line: &str, json_fields: &[String], out: &'a mut String) -> &'a str {
    out.clear();
    let line = line.trim_end_matches(['\r', '\n']);
    let mut object = Object::new(out);
    let mut at = 0;
    for name in &*NAMES {
        // Most columns are empty.
        if line.as_bytes().get(at).is_some_and(|&byte| byte != b'\t') {
            let text = &line[at..seek(line.as_bytes(), at, |block| is(block, b'\t'))];
            let is_json = text.starts_with('{') && is_among(name, json_fields) && json::validate(text).is_ok();
            if is_json {
                object.json(name, text)
            } else {
                object.text(name, text)
            }
            at += text.len();
        }
        at += 1;
    }
    drop(object);
    out
}
