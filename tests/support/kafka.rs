use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Certificate, PATIENCE, Process, Scratch, Topic, classpath, free_port, java, output, repository};

const JARS: &str = "tests/support/jars/kafka.xml";

/// A single-node Apache Kafka. It creates no topic unasked.
pub struct Kafka {
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// The librdkafka settings that a client needs besides the address.
    pub client_settings: Vec<(&'static str, String)>,
    pub process: Process,
    /// Its logs are in `data`.
    pub scratch: Scratch,
    /// A listener that asks nobody to sign in.
    internal: String,
}

impl Kafka {
    /// The one broker of this test binary, for all tests that do not stop it.
    pub fn shared() -> &'static Kafka {
        static SHARED: LazyLock<Kafka> = LazyLock::new(Kafka::start);
        &SHARED
    }

    pub fn start() -> Self {
        Self::launch(Scratch::new(), "PLAINTEXT", "", &[], Vec::new())
    }

    /// A broker whose clients must use SASL/SCRAM over TLS.
    pub fn secure(certificate: &Certificate) -> Self {
        let password = "kafka-secret";
        let properties = format!(
            "ssl.keystore.type=PEM
             ssl.keystore.location={}
             listener.name.client.sasl.enabled.mechanisms=SCRAM-SHA-512
             listener.name.client.scram-sha-512.sasl.jaas.config=\
             org.apache.kafka.common.security.scram.ScramLoginModule required;",
            certificate.bundle
        );
        let user = format!("SCRAM-SHA-512=[name=funneld,password={password}]");
        let client_settings = vec![
            ("security.protocol", "SASL_SSL".into()),
            ("ssl.ca.location", certificate.authority.clone()),
            ("sasl.mechanism", "SCRAM-SHA-512".into()),
            ("sasl.username", "funneld".into()),
            ("sasl.password", password.into()),
        ];
        Self::launch(Scratch::new(), "SASL_SSL", &properties, &["--add-scram", &user], client_settings)
    }

    /// A second shared broker, whose clients must bring an OAuth token that `java/TokenValidator.java` accepts. The users
    /// `test`, `funneld` and `msk` may do anything, and others what [`Kafka::grant`] allows.
    pub fn guarded() -> &'static Kafka {
        static GUARDED: LazyLock<Kafka> = LazyLock::new(Kafka::start_guarded);
        &GUARDED
    }

    fn start_guarded() -> Self {
        let scratch = Scratch::new();
        let sources = ["TokenValidator", "Grant"].map(|name| repository(&format!("tests/support/java/{name}.java")));
        output(Command::new("javac").args(["-cp", &classpath(JARS), "-d", &scratch.path("classes")]).args(sources));
        let properties = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS;User:test;User:funneld;User:msk
             listener.name.client.sasl.enabled.mechanisms=OAUTHBEARER
             listener.name.client.oauthbearer.connections.max.reauth.ms=60000
             listener.name.client.oauthbearer.sasl.server.callback.handler.class=TokenValidator
             listener.name.client.oauthbearer.sasl.jaas.config=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
        let client_settings = vec![
            ("security.protocol", "SASL_PLAINTEXT".into()),
            ("sasl.mechanism", "OAUTHBEARER".into()),
            ("enable.sasl.oauthbearer.unsecure.jwt", "true".into()),
            ("sasl.oauthbearer.config", "principal=test".into()),
        ];
        Self::launch(scratch, "SASL_PLAINTEXT", properties, &[], client_settings)
    }

    fn launch(
        scratch: Scratch,
        protocol: &str,
        extra: &str,
        format: &[&str],
        client_settings: Vec<(&'static str, String)>,
    ) -> Self {
        let [address, internal, controller] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             listeners=CLIENT://{address},INTERNAL://{internal},CONTROLLER://{controller}
             listener.security.protocol.map=CLIENT:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
             inter.broker.listener.name=INTERNAL
             controller.listener.names=CONTROLLER
             controller.quorum.voters=1@{controller}
             log.dirs={}
             auto.create.topics.enable=false
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor=1
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             group.initial.rebalance.delay.ms=0
             group.min.session.timeout.ms=1000
             socket.send.buffer.bytes=-1
             log.cleaner.dedupe.buffer.size=2097152
             log.retention.ms=-1
             {extra}",
            scratch.path("data")
        );
        let properties = scratch.write("kafka.properties", properties);
        let jars = classes(&scratch);
        let storage = ["kafka.tools.StorageTool", "format", "--cluster-id", "ZnVubmVsZC10ZXN0LWthZg", "--config"];
        output(java(&jars).args(storage).arg(&properties).args(format));

        let mut broker = java(&jars);
        broker.args(["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "kafka.Kafka", &properties]);
        let kafka = Self { address, client_settings, process: Process::spawn(broker), scratch, internal };
        kafka.wait_until_up();
        kafka
    }

    /// Starts the broker again on its port and its data; `process.kill()` takes it down.
    pub fn restart(&mut self) {
        self.process.start();
        self.wait_until_up();
    }

    fn wait_until_up(&self) {
        let admin = self.admin();
        self.process.wait_for("Kafka came up", || {
            admin.inner().fetch_metadata(None, Duration::from_secs(1)).is_ok_and(|found| !found.brokers().is_empty())
        });
    }

    /// The settings of a client of this broker.
    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "200");
        for (key, value) in &self.client_settings {
            config.set(*key, value);
        }
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().unwrap()
    }

    /// A new topic with a name of its own.
    pub fn topic(&self, partitions: i32) -> Topic {
        self.topic_with(partitions, &[])
    }

    /// One with settings, such as `("cleanup.policy", "compact")`.
    pub fn topic_with(&self, partitions: i32, config: &[(&str, &str)]) -> Topic {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        self.create_topic(&format!("topic-{}", CREATED.fetch_add(1, Ordering::Relaxed)), partitions, config)
    }

    pub fn named_topic(&self, name: &str, partitions: i32) -> Topic {
        self.create_topic(name, partitions, &[])
    }

    fn create_topic(&self, name: &str, partitions: i32, config: &[(&str, &str)]) -> Topic {
        let admin = self.admin();
        let new = NewTopic { config: config.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        block_on(admin.create_topics([&new], &patient())).unwrap().remove(0).unwrap();
        self.open_topic(name, partitions)
    }

    pub fn add_partitions(&self, topic: &mut Topic, more: i32) {
        let partitions = topic.partitions + more;
        let new = NewPartitions::new(&topic.name, partitions as usize);
        block_on(self.admin().create_partitions([&new], &patient())).unwrap().remove(0).unwrap();
        *topic = self.open_topic(&topic.name, partitions);
    }

    pub fn has_topic(&self, name: &str) -> bool {
        self.admin().inner().fetch_metadata(None, PATIENCE).unwrap().topics().iter().any(|topic| topic.name() == name)
    }

    pub fn delete_topic(&self, name: &str) {
        block_on(self.admin().delete_topics(&[name], &patient())).unwrap().remove(0).unwrap();
    }

    fn open_topic(&self, name: &str, partitions: i32) -> Topic {
        let admin = self.admin();
        // The controller answers before the broker leads the partitions.
        self.process.wait_for("the topic had its leader", || {
            (0..partitions)
                .all(|partition| admin.inner().fetch_watermarks(name, partition, Duration::from_secs(1)).is_ok())
        });
        Topic::new(self, name, partitions)
    }

    /// Gives a user rights, such as `read topic events`.
    pub fn grant(&self, user: &str, rights: &[String]) {
        output(java(&classes(&self.scratch)).args(["Grant", &self.internal, user]).args(rights));
    }

    /// The topic's id, as librdkafka spells it. The topic's first partition must have had a record.
    pub fn topic_id(&self, topic: &Topic) -> String {
        let file = self.scratch.path(&format!("data/{}-0/partition.metadata", topic.name));
        let metadata = std::fs::read_to_string(file).unwrap();
        metadata.split_once("topic_id: ").unwrap().1.trim().replace('-', "+").replace('_', "/")
    }

    /// Deletes all of a topic's records, as retention would.
    pub fn delete_records(&self, topic: &Topic) {
        let mut ends = TopicPartitionList::new();
        for partition in 0..topic.partitions {
            ends.add_partition_offset(&topic.name, partition, Offset::End).unwrap();
        }
        block_on(self.admin().delete_records(&ends, &patient())).unwrap();
    }
}

/// Kafka's jars, and what was compiled of `java/`.
fn classes(scratch: &Scratch) -> String {
    format!("{}:{}", classpath(JARS), scratch.path("classes"))
}

fn patient() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}
