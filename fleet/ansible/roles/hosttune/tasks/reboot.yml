- name: Reboot
  ansible.builtin.reboot:
    msg: Rebooting for hosttune

- name: Wait until every setting holds
  ansible.builtin.command: tunectl diff
  register: hosttune_after_reboot
  until: hosttune_after_reboot.rc == 0
  retries: 20
  delay: 3
  changed_when: false
  when: not ansible_check_mode

- name: Note that the reboot is done
  ansible.builtin.set_fact:
    hosttune_reboot_required: "{{ ansible_check_mode }}"
