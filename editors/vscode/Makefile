SOURCES := $(shell find src webview media -type f) build.mjs package.json README.md

.PHONY: lint vsix

vsix: hermesd.vsix

lint: node_modules/.installed
	npm run lint

hermesd.vsix: node_modules/.installed $(SOURCES)
	npm run package

node_modules/.installed: package-lock.json
	npm ci
	@touch $@
