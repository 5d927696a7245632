FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY operator operator
# These serve only `tandem demo`, `simulate`, `tune` and `bench`, and would be most of the environment's size.
ARG LEFT_OUT="py-rattler pyroute2 uv"
RUN python -m venv --without-pip /opt/venv \
    && pip --python /opt/venv/bin/python install --no-cache-dir --constraint constraints.txt . \
    && pip --python /opt/venv/bin/python uninstall --yes $LEFT_OUT

FROM python:3.11-slim-bookworm
RUN useradd --uid 65532 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin tandem
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["tandem"]
CMD ["operator"]
