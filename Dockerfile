# docker build -t certwheel .
# docker build -t certwheel:consul --build-arg VARIANT=consul .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends busybox-static
WORKDIR /source
COPY . .
RUN RUSTC_WORKSPACE_WRAPPER=/source/scripts/static-rustc cargo build --release --locked
ARG VARIANT=
RUN scripts/image-root target/release/certwheel /image "$VARIANT"

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin:/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/certwheel"]
