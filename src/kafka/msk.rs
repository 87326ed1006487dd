//! Signing in to Amazon MSK with IAM. The OAuth token is a presigned URL, which is never requested.

use std::ffi::CString;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use rdkafka::bindings as sys;
use tokio::runtime::Runtime;
use url::Url;

const TOKEN_LIFETIME: Duration = Duration::from_secs(900);
/// A token dies with the credentials that signed it, so it is renewed long before its own end. Signing is cheap.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// A Kafka client of any kind.
pub(super) trait NativeHandle: Send + Sync + 'static {
    fn native_handle(&self) -> *mut sys::rd_kafka_t;
}

/// Gives `client` tokens for as long as it lives. librdkafka's own callback would not serve a client that never polls.
pub(super) fn keep_signed_in(client: &Arc<impl NativeHandle>, region: &str) -> Result<()> {
    // All clients share one cache of credentials.
    static SIGNER: OnceLock<Result<Signer>> = OnceLock::new();
    let signer = SIGNER.get_or_init(|| Signer::new(region)).as_ref();
    let signer = signer.map_err(|error| anyhow!("cannot sign in to MSK: {error:#}"))?;
    let weak = Arc::downgrade(client);
    signer.runtime.spawn(async move {
        loop {
            let token = signer.token().await;
            match weak.upgrade() {
                Some(client) => hand_to(client.as_ref(), token),
                None => return,
            }
            tokio::time::sleep(RENEWAL_INTERVAL).await;
        }
    });
    Ok(())
}

struct Signer {
    region: String,
    credentials: AwsCredentialProvider,
    /// Its own, since clients are also made where no runtime runs.
    runtime: Runtime,
}

impl Signer {
    fn new(region: &str) -> Result<Self> {
        // Credentials are found as an `s3://` store finds them. The bucket is never used.
        let s3 = AmazonS3Builder::from_env().with_region(region).with_bucket_name("unused").build()?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("msk").enable_all().build()?;
        Ok(Self { region: region.to_owned(), credentials: s3.credentials().clone(), runtime })
    }

    async fn token(&self) -> Result<CString> {
        let credential = self.credentials.get_credential().await.context("no AWS credentials were found")?;
        let url = presigned_url(&self.region, &credential, SystemTime::now())?;
        Ok(CString::new(BASE64_URL_SAFE_NO_PAD.encode(url.as_str()))?)
    }
}

fn presigned_url(region: &str, credential: &AwsCredential, now: SystemTime) -> Result<Url> {
    let mut url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"))
        .with_context(|| format!("kafka.msk_iam_region {region:?} is not a region"))?;
    let identity =
        Credentials::new(&credential.key_id, &credential.secret_key, credential.token.clone(), None, "funneld").into();
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(TOKEN_LIFETIME);
    let params = SigningParams::builder().identity(&identity).region(region).name("kafka-cluster").time(now);
    let request = SignableRequest::new("GET", url.as_str(), std::iter::empty(), SignableBody::empty())?;
    let signed = sign(request, &params.settings(settings).build()?.into())?;
    url.query_pairs_mut().extend_pairs(signed.output().params()).append_pair("User-Agent", "funneld");
    Ok(url)
}

/// A failure reaches the log as an error of the client, which keeps the token that it has.
fn hand_to(client: &impl NativeHandle, token: Result<CString>) {
    let handle = client.native_handle();
    match token {
        // SAFETY: the client is live, and librdkafka copies the strings. With a size of 0 it writes no error text.
        Ok(token) => unsafe {
            let expires_at = crate::now() + TOKEN_LIFETIME.as_millis() as i64;
            let (extensions, error_text) = (std::ptr::null_mut(), std::ptr::null_mut());
            let principal = c"funneld".as_ptr();
            sys::rd_kafka_oauthbearer_set_token(
                handle,
                token.as_ptr(),
                expires_at,
                principal,
                extensions,
                0,
                error_text,
                0,
            );
        },
        Err(error) => {
            let reason = CString::new(format!("{error:#}")).unwrap_or_default();
            // SAFETY: as above.
            unsafe { sys::rd_kafka_oauthbearer_set_token_failure(handle, reason.as_ptr()) };
        }
    }
}

#[test]
fn the_url_is_the_one_that_amazons_python_signer_makes() {
    let credential = AwsCredential {
        key_id: "funneld-key".into(),
        secret_key: "funneld-secret".into(),
        token: Some("a/session+token==".into()),
    };
    let url = presigned_url("eu-west-1", &credential, SystemTime::UNIX_EPOCH + Duration::from_secs(1_712_397_600));
    assert_eq!(
        url.unwrap().as_str(),
        "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
         &X-Amz-Credential=funneld-key%2F20240406%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
         &X-Amz-Date=20240406T100000Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
         &X-Amz-Signature=c1bad537f87abdf899b0aebf3393af3da86d57dd2b38c5fc776a4a6ce9c3020f\
         &X-Amz-Security-Token=a%2Fsession%2Btoken%3D%3D&User-Agent=funneld"
    );
}
