# Any Debian or Ubuntu image with Python 3.10 or later, or able to install it, serves as the base.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS python
RUN command -v python3 || { apt-get update \
    && apt-get install -y --no-install-recommends python3 ca-certificates \
    && rm -rf /var/lib/apt/lists/*; }

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    $(test -x /usr/local/bin/python3 || echo python3-dev python3-venv)
RUN python3 -m venv /opt/puffer
ENV PATH=/opt/puffer/bin:$PATH PIP_NO_CACHE_DIR=1

# An index with torch's CPU build keeps several gigabytes of CUDA out of the image.
ARG TORCH_INDEX_URL=
RUN pip install torch==2.13.0 ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"}
COPY . /src
RUN pip install /src

FROM python
COPY --from=build /opt/puffer /opt/puffer
ENV PATH=/opt/puffer/bin:$PATH
RUN install -d -o 10001 -g 0 -m 775 /runs
USER 10001:0
# The default folder of a run, runs/ENV/TIMESTAMP, then lies in the volume.
WORKDIR /
VOLUME /runs
ENTRYPOINT ["puffer"]
CMD ["train"]
