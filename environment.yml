# conda env create -f environment.yml, from the top of the checkout. For Open MPI, replace mpich.
name: numba_ep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - numba>=0.63,<0.69
  - numpy
  - mpi4py>=4.1,<5
  - mpich
  # For the tests, the benchmarks and the plots.
  - pytest>=8
  - pytest-benchmark
  - filelock
  - hypothesis
  - psutil
  - setuptools>=77
  - matplotlib-base
  - pip
  - pip:
      - --editable .
