# Units name the installed programs, so they are made here, where the prefix is final.
units = %D%/xnnd.service %D%/xnnd.socket
user_units = %D%/user/xnnd.service %D%/user/xnnd.socket
CLEANFILES += $(units) $(user_units)
EXTRA_DIST += $(units:=.in) $(user_units:=.in) %D%/sysusers/xnnd.conf %D%/xnnd.json

$(units) $(user_units): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) -e 's|@bindir[@]|$(bindir)|g' -e 's|@docdir[@]|$(docdir)|g' \
		-e 's|@sysconfdir[@]|$(sysconfdir)|g' $< >$@

if HAVE_SYSTEMD
# systemd looks in these under /usr and /usr/local, whatever libdir is.
systemunitdir = $(prefix)/lib/systemd/system
userunitdir = $(prefix)/lib/systemd/user
sysusersdir = $(prefix)/lib/sysusers.d
systemunit_DATA = $(units)
userunit_DATA = $(user_units)
sysusers_DATA = %D%/sysusers/xnnd.conf
endif

# A config that is there already is the user's, and so is one that was edited.
installed_config = $(DESTDIR)$(sysconfdir)/xnnd/xnnd.json

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)/xnnd'
	test -e '$(installed_config)' || $(INSTALL_DATA) $(srcdir)/%D%/xnnd.json '$(installed_config)'

uninstall-local:
	! cmp -s $(srcdir)/%D%/xnnd.json '$(installed_config)' || rm '$(installed_config)'
