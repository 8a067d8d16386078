# From the repository's root: docker build --file daemon/deploy/Dockerfile --tag driftband .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/driftband uv sync --frozen --no-default-groups --no-editable --compile-bytecode

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home driftband \
    && install --directory --owner driftband --group driftband --mode 0700 /var/lib/driftband
COPY --from=build /opt/driftband /opt/driftband
# The volume keeps the default ledger, and the kernels that the first start compiles.
ENV PATH=/opt/driftband/bin:$PATH NUMBA_CACHE_DIR=/var/lib/driftband/kernels
VOLUME /var/lib/driftband
WORKDIR /var/lib/driftband
USER 10001:10001
EXPOSE 8790
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8790/-/ready', timeout=5)"]
ENTRYPOINT ["driftband"]
# Listening on this address needs DRIFTBAND_TOKEN.
CMD ["serve", "--host", "0.0.0.0"]
