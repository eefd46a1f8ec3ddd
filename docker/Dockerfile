# From the repository's root:  docker build -f docker/Dockerfile --target cpu -t algoperf:cpu .
# The targets are cpu, cuda-pytorch and cuda-jax. CUDA comes with the frameworks' wheels.
# PYTHON_IMAGE is any Debian image that has Python 3.11 or later as `python`, with pip and headers.
ARG PYTHON_IMAGE=python:3.11.13-slim-bookworm

FROM ${PYTHON_IMAGE} AS base
# torch.compile needs a compiler. Debian keeps only a package's newest version, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 algoperf \
    && install --directory --owner=algoperf /data /submissions /experiments
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY setup.cfg constraints.txt docker/install.sh /opt/algoperf/
WORKDIR /submissions
ENTRYPOINT ["tini", "--", "algoperf-entrypoint"]
CMD ["--help"]

# Built apart, so that a change to the code leaves the large layers of dependencies cached.
FROM base AS package
COPY . /src
RUN pip wheel --no-deps --wheel-dir=/package /src && cp /src/docker/entrypoint.sh /package/

FROM base AS cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN /opt/algoperf/install.sh dependencies cpu
# Or a run would refuse to leave the host's GPUs idle.
ENV CUDA_VISIBLE_DEVICES=""
RUN --mount=from=package,source=/package,target=/package /opt/algoperf/install.sh package /package
USER 1000
VOLUME ["/data", "/submissions", "/experiments"]

FROM base AS cuda-pytorch
ARG CUDA=12
RUN /opt/algoperf/install.sh dependencies cuda-pytorch
RUN --mount=from=package,source=/package,target=/package /opt/algoperf/install.sh package /package
USER 1000
VOLUME ["/data", "/submissions", "/experiments"]

FROM base AS cuda-jax
ARG CUDA=12
RUN /opt/algoperf/install.sh dependencies cuda-jax
RUN --mount=from=package,source=/package,target=/package /opt/algoperf/install.sh package /package
USER 1000
VOLUME ["/data", "/submissions", "/experiments"]
