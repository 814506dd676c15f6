# One image for `serve` and `train`. Build it from the project's root.
FROM python:3.12-slim AS build
COPY . /src
RUN python -m venv --without-pip /opt/item2vec \
    && python -m pip wheel --no-deps --wheel-dir /src/dist /src \
    && python -m pip --python /opt/item2vec/bin/python install --no-cache-dir \
        --constraint /src/requirements/dev.txt "$(ls /src/dist/*.whl)[sql]" \
    && rm -r /opt/item2vec/lib/*/site-packages/pyarrow/include /opt/item2vec/lib/*/site-packages/pandas/tests \
    && /opt/item2vec/bin/item2vec compile

FROM python:3.12-slim
COPY --from=build /opt/item2vec /opt/item2vec
RUN install -d -o 10001 -g 10001 -m 770 /data
# Mount one volume at /data: it takes the store, the event log beside it (store-events) and the cache. The cache has a
# copy of what is served, and the kernels that the image lacks: the trainer's, and those for another kind of processor.
ENV PATH=/opt/item2vec/bin:$PATH \
    HOME=/data \
    XDG_CACHE_HOME=/data/cache \
    ITEM2VEC_STORE=/data/store \
    ITEM2VEC_HOST=0.0.0.0 \
    ITEM2VEC_PORT=8000
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=3m CMD python -c \
    "import http.client; c = http.client.HTTPConnection('127.0.0.1', $ITEM2VEC_PORT); c.request('GET', '/health/live'); assert c.getresponse().status == 200"
ENTRYPOINT ["item2vec"]
CMD ["serve"]
