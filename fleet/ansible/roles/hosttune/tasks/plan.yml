- name: Ask tunectl
  check_mode: false
  block:
    # Check mode has not copied the new profiles, so the plan reads them from a scratch folder.
    - name: Make a scratch folder
      ansible.builtin.shell: |
        set -e
        folder=$(mktemp -d)
        mkdir "$folder/profiles"
        [ ! -d /etc/hosttune/profiles ] || cp -rL /etc/hosttune/profiles/. "$folder/profiles"
        echo "$folder"
      register: hosttune_scratch
      changed_when: false
      when: ansible_check_mode and hosttune_profiles is changed

    - name: Put the new profiles in it
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: "{{ hosttune_scratch.stdout }}/profiles/"
        mode: "0644"
      loop: "{{ hosttune_profile_files }}"
      changed_when: false
      when: hosttune_scratch is not skipped

    - name: Compare the host with the profile
      ansible.builtin.shell: |
        set -e
        tunectl status --json
        tunectl show --json {{ hosttune_profile | quote }}
        {{ hosttune_apply | map('quote') | join(' ') }} --dry-run
      environment:
        HOSTTUNE_CONFIG_DIR: "{{ hosttune_scratch.stdout | default('') }}"
      register: hosttune_answers
      changed_when: false
      # A failure here would not end the play: `any_errors_fatal` misses a block's last task.
      ignore_errors: true

  always:
    - name: Remove the scratch folder
      ansible.builtin.file:
        path: "{{ hosttune_scratch.stdout }}"
        state: absent
      changed_when: false
      when: hosttune_scratch.stdout | default('') | length > 0

- name: Stop if the host refuses the profile, or it is empty
  ansible.builtin.fail:
    msg: "{{ hosttune_answers.stderr if hosttune_answers is failed else hosttune_profile ~ ' sets nothing' }}"
  when: hosttune_answers is failed or hosttune_wanted.settings | length == 0

- name: Pass on tunectl's warnings
  ansible.builtin.debug:
    msg: "{{ hosttune_plan.warnings }}"
  when: hosttune_plan.warnings | length > 0
