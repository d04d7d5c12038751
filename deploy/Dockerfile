# From the repository's root: docker build -f deploy/Dockerfile -t spanstream .
FROM rust:1.95-slim-bookworm AS build
# librdkafka is compiled from source, against the system's OpenSSL and zlib.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libssl-dev make pkg-config zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && install --strip target/release/spanstream /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/spanstream spanstream
COPY --from=build /usr/local/bin/spanstream /usr/local/bin/
COPY kb /usr/share/spanstream/kb
COPY LICENSE /usr/share/doc/spanstream/
USER 10001:10001
# Models, the archive and the downloaded encoder all go under this folder: mount a volume here.
WORKDIR /var/lib/spanstream
# On this address only health and metrics are open. SPANSTREAM__HTTP__TOKEN opens the console and the API.
ENV HF_HOME=/var/lib/spanstream/hub \
    SPANSTREAM__HTTP__LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["spanstream"]
CMD ["run"]
