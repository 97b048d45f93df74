# From the repository's root: docker build -f tools/deploy/Dockerfile -t lastn .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features kafka,s3 --bin lastn

FROM debian:bookworm-slim
# Kafka's client needs OpenSSL, and both it and S3 need the usual certificate authorities.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
RUN useradd --system --uid 999 lastn && install -d -o lastn -m 0700 /var/lib/lastn
COPY --from=build /source/target/release/lastn /usr/local/bin/lastn
USER lastn
VOLUME /var/lib/lastn
EXPOSE 9042
ENTRYPOINT ["lastn"]
# Listening on all addresses needs a log-in, so this refuses to start without LASTN_ADMIN_PASSWORD.
CMD ["serve", "--data-dir", "/var/lib/lastn", "--listen", "0.0.0.0:9042"]
