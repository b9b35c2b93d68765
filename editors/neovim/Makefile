# The tools come from conda-forge on first use, into the cache that the tests share.
conda = $(shell cd ../.. && python3 -c 'from tests.support.programs import conda; print(conda("$(1)"))')
STYLUA = $(call conda,stylua=2.5)/bin/stylua

.PHONY: lint format

lint:
	$(STYLUA) --check .
	$(call conda,selene=0.29)/bin/selene --quiet .
	VIMRUNTIME=$(call conda,nvim=0.12)/share/nvim/runtime $(call conda,lua-language-server=3.17)/bin/lua-language-server \
		--check . --checklevel Warning --check_format pretty

format:
	$(STYLUA) .
