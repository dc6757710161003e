# Installs what `cargo build --release` builds. See docs/install.md.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
INSTALL ?= install
LDCONFIG ?= ldconfig
export CARGO_TARGET_DIR

VERSION := $(shell sed -n '/^\[workspace.package\]/,/^$$/s/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := libs2alloc.so.0
REALNAME := libs2alloc.so.$(VERSION)
OUT := $(CARGO_TARGET_DIR)/$(if $(CARGO_BUILD_TARGET),$(CARGO_BUILD_TARGET)/)release

# `install` brings the build up to date if it can. Under sudo it takes what is there: root seldom has
# cargo, and would leave files in the checkout that its owner cannot remove.
MISSING := $(shell cd "$(OUT)" 2>/dev/null && test -f s2alloc -a -f libs2alloc.so -a -f libs2alloc.a || echo yes)
CAN_BUILD := $(if $(SUDO_USER),,$(shell command -v $(CARGO)))

# A directory under the prefix is written relative to it, so that pkg-config can relocate it.
relative = $(patsubst $(PREFIX)/%,$${prefix}/%,$(1))
refresh_loader_cache = if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then $(LDCONFIG) || true; fi

.PHONY: all install uninstall

all:
	$(CARGO) build --release --locked

install: $(if $(MISSING)$(CAN_BUILD),all)
	umask 022 && mkdir -p "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(LIBDIR)" "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(PKGCONFIGDIR)"
	$(INSTALL) -m 755 "$(OUT)/s2alloc" "$(DESTDIR)$(BINDIR)/s2alloc"
	$(INSTALL) -m 755 "$(OUT)/libs2alloc.so" "$(DESTDIR)$(LIBDIR)/$(REALNAME)"
	ln -sf $(REALNAME) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libs2alloc.so"
	$(INSTALL) -m 644 "$(OUT)/libs2alloc.a" "$(DESTDIR)$(LIBDIR)/libs2alloc.a"
	$(INSTALL) -m 644 ffi/include/s2alloc.h "$(DESTDIR)$(INCLUDEDIR)/s2alloc.h"
	sed -e '/^#/d' -e 's|@VERSION@|$(VERSION)|' -e 's|@PREFIX@|$(PREFIX)|' \
	    -e 's|@LIBDIR@|$(call relative,$(LIBDIR))|' -e 's|@INCLUDEDIR@|$(call relative,$(INCLUDEDIR))|' \
	    ffi/s2alloc.pc.in > "$(DESTDIR)$(PKGCONFIGDIR)/s2alloc.pc"
	chmod 644 "$(DESTDIR)$(PKGCONFIGDIR)/s2alloc.pc"
	$(refresh_loader_cache)

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/s2alloc" "$(DESTDIR)$(INCLUDEDIR)/s2alloc.h" "$(DESTDIR)$(PKGCONFIGDIR)/s2alloc.pc"
	rm -f $(foreach name,$(REALNAME) $(SONAME) libs2alloc.so libs2alloc.a,"$(DESTDIR)$(LIBDIR)/$(name)")
	$(refresh_loader_cache)
