"""The forwarding table: where released names are now. A word is OLD=NEW, or stands for both."""

# Modules, by their old and new package.
MODULES = """
agent agent: kernel_keeper=kernel_repair node_watch=watches packed_program=loop pod_watch=watches
agent engine: pod_round=round
agent features.colocation: offers=reclaimer reclaimer
agent features.cpu: reserving=round
agent features.reporting: exporter publisher
cli cli: github=output
cli cli.commands: authoring baseline=planning bundle changing fit importing manifests
    own_wheel=authoring planning reading status
fleet fleet: move=job
fleet fleet.cluster: cluster_api=client cluster_node=node cluster_status=status evictions node_view
fleet fleet.fit: fit_nodes=nodes workloads zone_reports
fleet fleet.inventory: inventory=hosts inventory_kinds=formats node_groups node_listing=node_groups
    passwords
fleet fleet.offline: comparison export kinds offline=examine revision saved_plan
fleet fleet.packaging: bundle=program bundle_start program
fleet fleet.rollout: cluster=locating drain halt=stop_signal health locating outages=update
    rollout=engine runs turn=update unchecked waves=engine
fleet fleet.transport: errands=link launcher link remote session ssh tunnel
fleet fleet.views: alike cpu_map display=plan markdown noise_display=noise plan_text=fleet_plan
    rollout_display=rollout status_display=status
fleet profile: kube_files
fleet.ansible fleet.inventory.ansible: hosts ini_file ssh_arguments=hosts templates tree
    yaml_files
model engine: incident=incidents
model features.kernel: knobs
model features.reporting: pinning=zones zones
model fleet.fit: workload=admission
model model: bundle=wire colocation=intent qos=intent reservation=allocation
model model.kube: node_status partition=placement placement pod usage=node_status
node agent: image
node engine: closing=undo executor guard=transaction incidents pod_step=round probe spares=backups
    transaction undo
node features.blkio: io_files=files io_keeper=round io_probe=facts io_store=drivers
    pod_volumes=volumes storage
node features.colocation: usage=sampler
node features.cpu: cgroup_driver=drivers host_cpuset=drivers rivals=facts
node features.kernel: boot_loaders irqs kernel_driver=drivers kernel_probe=facts
    memory_daemons=drivers
node features.noise: noise=watch proc_counters
node features.pods: kernel_threads=partition_files partitions=partition_files pod_keeper=placer
node features.reporting: topology_api withdrawal=transaction
node host: drivers envfile inotify machine processes store sysfs systemd
node host.cgroups: cgroupfs=tree kubelet_pins=cpusets pod_cgroups=reconciler pod_limits=limits
    pod_writers=cpusets
node host.kube: claims=api credentials kube_api=api plain_yaml=credentials
node host.kubelet: kubelet_discovery=discovery kubelet_health=health kubelet_unit=unit
plan engine: bookkeeping diff planner verify
plan features: render
plan features.blkio: blkio=settings io_checks=checks
plan features.cpu: cgroups=settings
plan features.kernel: boot_arguments huge_pages kernel=settings kernel_checks=checks
plan features.kubelet: kubelet=settings kubelet_diff=changes kubelet_fields=fields
    kubelet_rules=rules kubelet_state=state
plan features.noise: noise=report
plan features.pods: capacity placements pod_checks=checks pod_diff=changes
    pod_partitions=partition_checks pod_table=placements
plan features.reporting: metrics node_patch report topology_report
plan features.units: agent=settings
plan host.kubelet: kubelet_input=documents
plan model.kube: kubelet_config
policy features.blkio: io_asks=annotations io_goals=goals io_shares=shares storage_names
policy features.colocation: reclaim suppress
policy features.cpu: allocate isolation picking quiet=isolation reservation
policy features.kernel: sysctls
policy features.pods: classify dedication partitions place qos_defaults
policy features.reporting: books=placement_state
policy fleet.fit: fit=admission
"""

# Names that did not stay with their module, by their old and new module.
NAMES = """
cli.github cli.output: is_running=is_on_github
cli.own_wheel cli.commands.authoring: NAME=WHEEL_NAME
fleet.ansible.tree profile.yaml_reader: error_at
fleet.cluster_status fleet.cluster.client: PAGE_SIZE
fleet.display fleet.views.columns: printable
fleet.evictions fleet.cluster.evictions: Tenant=NodePod tenant_from=pod_from
fleet.fit_nodes fleet.cluster.client: PAGE_SIZE
fleet.halt fleet.rollout.stop_signal: HaltedError=StoppedError Halt=StopSignal
fleet.inventory fleet.inventory.node_groups: NodeQuery NodeFinder ask_cluster
fleet.inventory fleet.inventory.ranges: MAX_NAME
fleet.move fleet.job: Move=Transition
fleet.node_listing fleet.inventory.node_groups: listed_nodes=ask_cluster
fleet.rules fleet.cluster.evictions: UNMANAGED EMPTY_DIR
fleet.runs fleet.rollout.runs: Visit=HostRecord
fleet.turn fleet.rollout.update: Shared=UpdateContext Turn=HostUpdate
model.blkio model.pod_scheme: Knob=CgroupKey
model.knobs model.layout: BOOT_LOADER COMMAND_LINE
model.knobs model.setting: MISSING
model.placement model.kube.placement: Claim=PodRequest
model.zones features.reporting.zones: BOOKS_ANNOTATION=STATE_ANNOTATION BOOKS_VERSION=STATE_VERSION
    Holding=Assignment Books=PlacementState
node.boot_loaders model.layout: GRUB_DROP_IN GRUBBY_RECORD
node.cgroup_driver features.blkio.drivers: CgroupDriver=WeightDriver
node.cgroup_driver host.cgroups.cpusets: release_units
node.drivers engine.executor: drivers_for
node.drivers features.blkio.drivers: DiskDriver
node.drivers features.kubelet.drivers: FlagDriver
node.io_store model.layout: FIRSTS=ORIGINAL_IO REFINED=REFINED_WEIGHTS
node.kube_api features.reporting.node_api: KubeApi=NodeApi
node.partitions features.pods.partition_files: PartitionKeeper=PartitionWriter
node.store model.layout: QUOTAS=ORIGINAL_QUOTAS FIRST_LIMITS=ORIGINAL_LIMITS
node.systemd host.systemd: poke_unconfined=write_unconfined
node.withdrawal features.reporting.transaction: withdraw=after_commit KubeApi=NodeApi
plan.agent model.layout: PROGRAM=PROGRAM_TARGET
plan.agent model.ledger: AgentConfig
plan.capacity features.kubelet.changes: admits_less why_unadmittable
plan.cgroups features.units.settings: drop_in_settings require_cgroup_support cgroup_conflicts
plan.cgroups model.errors: controller_is_off
plan.cgroups model.kube.kubelet_config: pod_scheme
plan.huge_pages model.topology: Counts with_counts
plan.kubelet model.kube.installers: OLDEST_SUPPORTED OLDEST_WITH_DROP_INS TRIED
plan.kubelet_fields model.kube.kubelet_config: cpu_policy
plan.planner features.colocation.settings: require_a_reclaimed_class
plan.planner features.cpu.settings: require_no_partition
plan.pod_checks forwarding: pod_checks
plan.report features.pods.capacity: held_isolated_cpus held_batch
plan.report model.kube.agent_status: Event Reclaiming Standing=AgentStatus
policy.books features.reporting.placement_state: books_of=placement_state
policy.dedication features.pods.dedication: Board=IsolatedSet
policy.place features.pods.place: current_claims=current_requests
policy.place model.allocation: birth_pool birth_cpus
policy.suppress features.colocation.values: LEAST_POD_MILLIS own_limits
policy.suppress features.pods.place: reclaimed_cpus
policy.suppress model.pod_scheme: is_limit
profile.importers.fields profile.kube_files: Keys
profile.yaml_file profile.yaml_reader: MAX_DEPTH MAX_VALUES
"""

# Parameters and attributes, by today's module and function or class.
MEMBERS = """
agent.loop Agent: standing=status take_stock=update_status
features.blkio.files IoFiles: strays=escaped
features.colocation.reclaimer Reclaimer: standing=status
features.colocation.suppress divide: claims=requests
features.noise.report NoiseReport: haunted=unexplained
features.pods.dedication CpuPolicy: board=room
features.pods.dedication HugePagePolicy: board=room
features.pods.dedication IsolatedSet: claim=request
features.pods.dedication MemoryPolicy: board=room
features.pods.dedication ResourcePolicy: board=room
features.pods.dedication bind_memory: board=room
features.pods.place place: claims=requests
features.reporting.metrics metrics: standing=status
features.reporting.placement_state place_newcomer: books=state
features.reporting.report events: standing=status
features.reporting.report node_report: standing=status
features.reporting.zones ZoneReport: books=state
fleet.cluster.client ClusterApi: tenants=pods
fleet.job Job: move=transition hear=record_noise take_in=record_rollback topology=found.topology
    snapshot=found.snapshot live=found.live node=found.node plan=found.plan changes=found.changes
    warnings=found.warnings checks=found.checks noise=found.noise result=state.result
    error=state.error input_is_bad=state.input_is_bad is_unreachable=state.is_unreachable
    is_in_doubt=state.is_in_doubt is_committed=state.is_committed
    is_half_changed=state.is_half_changed wave=state.wave drained=state.drained
    rebooted=state.rebooted afterwords=state.change_warnings
fleet.job Transition: goes_on_with=is_continued_by
fleet.rollout.engine Rollout: halt=stop turns=updates
fleet.rollout.runs HostRecord: move=transition
fleet.rollout.runs Run: visits=hosts claim=lock move_at=transition_at
fleet.rollout.update HostUpdate: take=run move=transition
fleet.rollout.update UpdateContext: halt=stop
fleet.views.alike grouped: jobs=items
host.machine Machine: poke=write_kernel
model.blkio IoFacts: firsts=originals
model.kube.placement Placement: claim=request
"""
