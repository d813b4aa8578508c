# Every target is implemented in scripts/tasks.py, which Windows users run directly.
TASKS := demo test test-extended lint install install-dev wheel constraints

# Any Python 3.6 or later runs that script. Each candidate is started outside the checkout, where
# .python-version cannot make a pyenv shim fail. With no Python at all, an installed uv fetches one.
PYTHON ?= $(shell cd / && for python in python3 /usr/bin/python3 python 'uv run --no-project python'; do \
	$$python -c 'import sys; assert sys.version_info >= (3, 6); print(sys.executable)' 2> /dev/null \
	&& break; done)

.PHONY: $(TASKS)
.NOTPARALLEL:

$(TASKS):
	@"$(or $(PYTHON),$(error found neither Python 3.6 or later nor uv on PATH))" scripts/tasks.py $@
