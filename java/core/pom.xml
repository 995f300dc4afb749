<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>shunt</groupId>
    <artifactId>shunt-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>shunt</artifactId>
  <description>Mounts a Java file system: the API, its native library, and the NIO and in-memory file systems</description>

  <properties>
    <workspace>${project.basedir}/../..</workspace>
    <cargo.target>${workspace}/target</cargo.target>
  </properties>

  <build>
    <plugins>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <executions>
          <execution>
            <id>build-native-library</id>
            <phase>generate-resources</phase>
            <goals>
              <goal>exec</goal>
            </goals>
            <configuration>
              <executable>cargo</executable>
              <workingDirectory>${workspace}</workingDirectory>
              <arguments>
                <argument>build</argument>
                <argument>--release</argument>
                <argument>--package=shunt-jni</argument>
                <argument>--target-dir=${cargo.target}</argument>
              </arguments>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <configuration>
          <archive>
            <manifestEntries>
              <Automatic-Module-Name>shunt</Automatic-Module-Name>
            </manifestEntries>
          </archive>
        </configuration>
      </plugin>
    </plugins>
    <resources>
      <resource>
        <directory>${cargo.target}/release</directory>
        <includes>
          <include>libshunt_jni.so</include>
        </includes>
        <targetPath>shunt/native/${os.name}-${os.arch}</targetPath>
      </resource>
    </resources>
  </build>
</project>
