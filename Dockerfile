# See docs/guide/deploying.md. llvmlite has no wheels for musl, so the base cannot be Alpine.
FROM python:3.13-slim AS build
# Such as "grpc,onnx".
ARG EXTRAS=""
COPY . /source
RUN python -m venv /opt/stoker \
    && /opt/stoker/bin/pip install --no-cache-dir --only-binary :all: "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data --shell /usr/sbin/nologin stoker \
    && install -d -o stoker -g stoker -m 0750 /data
COPY --from=build /opt/stoker /opt/stoker
ENV PATH=/opt/stoker/bin:$PATH STOKER_HOME=/data/stoker HF_HOME=/data/huggingface
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
# The first start may fetch and convert a model. http.client, unlike urllib, ignores proxy settings.
HEALTHCHECK --start-period=10m --interval=30s --timeout=10s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["stoker"]
CMD ["serve", "--host", "0.0.0.0"]
