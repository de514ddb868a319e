<?xml version="1.0" encoding="UTF-8"?>
<!--
  A Fast DDS profile for the process that PUBLISHES the images. Name it in FASTRTPS_DEFAULT_PROFILES_FILE
  (FASTDDS_DEFAULT_PROFILES_FILE from Kilted on).

  The default shared-memory segment holds 512 KB, less than one colour frame, so frames are lost or retransmitted.
  This adds a 16 MB segment. It defines no network transport, which would bypass ROS_LOCALHOST_ONLY on Humble.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
      <!-- If the first discovery announcement is lost, the next one by default follows only after 3 s. -->
      <builtin>
        <discovery_config>
          <leaseAnnouncement>
            <sec>0</sec>
            <nanosec>500000000</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
</profiles>
