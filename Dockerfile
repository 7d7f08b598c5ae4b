# Any Debian or Ubuntu image with Python 3.10 or later, or able to install it, serves as the base.
ARG BASE_IMAGE=python:3.11-slim

# The compiler stays in the image, for users' own envs in C and C++.
FROM ${BASE_IMAGE} AS tools
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libc6-dev \
    $(command -v python3 >/dev/null || echo python3 ca-certificates) \
    && rm -rf /var/lib/apt/lists/*

FROM tools AS build
RUN test -x /usr/local/bin/python3 || { apt-get update \
    && apt-get install -y --no-install-recommends python3-dev python3-venv; }
RUN python3 -m venv /opt/puffer
ENV PATH=/opt/puffer/bin:$PATH PIP_NO_CACHE_DIR=1

# TORCH=2.13.0 adds it. An index with its CPU build keeps several gigabytes of CUDA out of the image.
ARG TORCH= TORCH_INDEX_URL=
RUN test -z "$TORCH" || pip install "torch==$TORCH" ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"}
COPY . /src
RUN sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)",$/\1/p' /src/pyproject.toml | grep -v '^torch' >/tmp/needed \
    && pip install --requirement /tmp/needed && pip install --no-deps /src

FROM tools
COPY --from=build /opt/puffer /opt/puffer
ENV PATH=/opt/puffer/bin:$PATH
RUN install -d -o 10001 -g 0 -m 775 /runs
USER 10001:0
# The default folder of a run, runs/ENV/TIMESTAMP, then lies in the volume.
WORKDIR /
VOLUME /runs
ENTRYPOINT ["puffer"]
CMD ["train"]
