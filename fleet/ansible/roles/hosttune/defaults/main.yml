# A name, `auto` or `auto:WORKLOAD`.
hosttune_profile: auto
# Profiles on the controller, to copy to /etc/hosttune/profiles.
hosttune_profile_files: []

# The folder that packaging/build made, on the controller or as a URL. Empty if hosttune is
# installed by other means.
hosttune_packages: ""
hosttune_version: 0.1.0-1

# The keys of hosttune.toml. Empty leaves that file alone.
hosttune_config: {}

# The flags of `tunectl apply`.
hosttune_allow_insecure: false
hosttune_force: false
hosttune_strict: false
hosttune_no_link_reset: false

# A time such as 120s, after which a host undoes a change that the role could not confirm.
hosttune_confirm_within: ""
# A shell command that must succeed on the host, after a change and again at the end. It is
# tried every 3 s.
hosttune_health_check: ""
hosttune_health_retries: 5

# Whether to reboot a host whose settings need it.
hosttune_reboot: false
