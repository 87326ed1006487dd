FROM docker.io/library/rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ make pkg-config libclang-dev libcurl4-openssl-dev libssl-dev zlib1g-dev
WORKDIR /funneld

# The dependencies, with RocksDB's long build, get a layer that changes to the source leave alone.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src \
    && echo 'fn main() {}' > src/main.rs \
    && cargo build --release --locked \
    && cargo clean --release --package funneld

COPY . .
RUN cargo build --release --locked && strip target/release/funneld

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 65532 --group 65532 /var/lib/funneld
COPY --from=build /funneld/target/release/funneld /usr/local/bin/
USER 65532:65532
WORKDIR /var/lib/funneld
VOLUME /var/lib/funneld
EXPOSE 8080 9090
ENTRYPOINT ["funneld"]
CMD ["--help"]
