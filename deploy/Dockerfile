# From the repository's root:  docker build -f deploy/Dockerfile -t kubepawl .
# With BINARY=host, the context is a directory that holds a static binary; `make image` does that.
ARG BINARY=source

FROM docker.io/library/rust:1.95-alpine AS source
RUN apk add --no-cache musl-dev linux-headers
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs ./
COPY proto proto
COPY src src
COPY benches benches
RUN cargo build --release --locked && cp target/release/kubepawl /kubepawl

FROM scratch AS host
COPY kubepawl /kubepawl

FROM ${BINARY} AS binary

FROM scratch
COPY --from=binary /kubepawl /kubepawl
USER 65532:65532
ENTRYPOINT ["/kubepawl"]
