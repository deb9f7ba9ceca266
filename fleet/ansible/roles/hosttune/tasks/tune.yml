- name: Copy the profiles
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /etc/hosttune/profiles/
    mode: "0644"
  loop: "{{ hosttune_profile_files }}"
  register: hosttune_profiles

- name: Find what would change
  ansible.builtin.import_tasks: plan.yml

- name: Apply the profile
  ansible.builtin.command:
    argv: >-
      {{ hosttune_apply
         + (['--confirm-within', hosttune_confirm_within | string] if hosttune_confirm_within else []) }}
  register: hosttune_applied
  changed_when: true
  when: hosttune_is_due and not ansible_check_mode

- name: Report what would be applied
  ansible.builtin.debug:
    msg: >-
      {{ ['make ' ~ hosttune_wanted.choice ~ ' the active profile']
         + hosttune_plan.settings | rejectattr('state', 'eq', 'ok') | list }}
  changed_when: true
  when: hosttune_is_due and ansible_check_mode

- name: Check the host, and keep the change
  ansible.builtin.include_tasks: confirm.yml
  when: hosttune_applied is changed

# Next to the restart, so that a play that halts leaves no file that the daemon hasn't read.
- name: Write hosttune.toml
  ansible.builtin.copy:
    content: |
      {% for key, value in hosttune_config | dictsort %}
      {{ key }} = {{ value | to_json }}
      {% endfor %}
    dest: /etc/hosttune/hosttune.toml
    mode: "0644"
  register: hosttune_configured
  when: hosttune_config | length > 0

# Only now, or the daemon would first tune the host with its default profile.
- name: Enable the daemon
  ansible.builtin.systemd:
    name: hosttune
    enabled: true
    state: "{{ 'restarted' if hosttune_configured is changed else 'started' }}"

- name: Note whether the host needs a reboot
  ansible.builtin.set_fact:
    hosttune_reboot_required: >-
      {{ (hosttune_applied.stdout | from_json if hosttune_applied is changed else hosttune_plan).reboot_required }}

- name: Say that the host needs a reboot
  ansible.builtin.debug:
    msg: Some settings wait for a reboot. Run again with hosttune_reboot=true when it suits you.
  when: hosttune_reboot_required and not hosttune_reboot | bool

- name: Reboot the host
  ansible.builtin.include_tasks: reboot.yml
  when: hosttune_reboot_required and hosttune_reboot | bool

# On every run, so that a second one does not walk past a host that the first left broken.
- name: Run the health check
  ansible.builtin.import_tasks: health.yml
