FROM python:3.15-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY control_plane control_plane
COPY migrations migrations
COPY runtime_agent runtime_agent
COPY schemas schemas
RUN python -m venv /opt/gearplane \
    && /opt/gearplane/bin/pip install --no-cache-dir --constraint constraints.txt ".[server,gateway,postgres,aws,azure,google,otel]"
# etcd is for `serve` without --etcd, and for the members in compose.yaml. Debian's lacks authentication fixes.
ARG TARGETARCH
ARG ETCD_VERSION=v3.5.37
ADD https://github.com/etcd-io/etcd/releases/download/${ETCD_VERSION}/etcd-${ETCD_VERSION}-linux-${TARGETARCH}.tar.gz etcd.tar.gz
RUN mkdir /etcd && tar --extract --file etcd.tar.gz --directory /etcd --strip-components 1 --no-same-owner

FROM python:3.15-slim-trixie
RUN useradd --uid 10001 --create-home gearplane \
    && install --directory --owner gearplane --mode 700 /data
COPY --from=build /etcd/etcd /etcd/etcdctl /usr/local/bin/
COPY --from=build /opt/gearplane /opt/gearplane
ENV PATH=/opt/gearplane/bin:$PATH \
    GEARPLANE_DATA_DIR=/data \
    GEARPLANE_LOG_FORMAT=json
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8700
CMD ["gearplane", "serve", "--host", "0.0.0.0", "--port", "8700"]
