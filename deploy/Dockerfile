# From the repository's root: docker build --file deploy/Dockerfile --tag croupier .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
# The certificates are for S3, and the Kerberos library for a secure HDFS. With the others, the
# chart's hook asks Kubernetes whether a worker is being scaled away.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl jq libgssapi-krb5-2 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /source/target/release/croupier /usr/local/bin/croupier
RUN useradd --system --uid 10001 --user-group croupier \
    && install -d -o croupier -g croupier /var/lib/croupier
# Commands such as `croupier status` find the daemon through it, too.
ENV STATE_DIRECTORY=/var/lib/croupier
USER 10001:10001
VOLUME /var/lib/croupier
ENTRYPOINT ["croupier"]
CMD ["worker"]
