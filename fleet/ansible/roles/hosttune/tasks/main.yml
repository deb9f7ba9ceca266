- name: Install the package
  ansible.builtin.include_tasks: install.yml
  when: hosttune_packages | length > 0

# In check mode, a package that would be installed is not there to ask.
- name: Tune the host
  ansible.builtin.include_tasks: tune.yml
  when: not (ansible_check_mode and hosttune_package_query | default({}) is changed)
